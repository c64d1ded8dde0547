#pragma once

#include <string>
#include <vector>

#include "formats/json_envelope.h"
#include "memplan/request_record.h"

// The member "requests" of a plan file.

namespace memplan {

std::string write_requests(const std::vector<RequestRecord>& requests);
std::vector<RequestRecord> read_requests(JsonValue list);
/// Throws Error for a record that is past the limits.
void add_requests_to(Checksum& sum, const std::vector<RequestRecord>& requests);

}  // namespace memplan
