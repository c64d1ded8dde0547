#pragma once

// The libraries hide every symbol that does not carry this.
#define MEMPLAN_API [[gnu::visibility("default")]]
