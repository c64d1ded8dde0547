// Turns the mouse, touches and keys on a canvas into changes of its view. `actions` has draw(),
// point(event), pick(event), leave(), step(direction), zoom(factor, axis) and showPeak().
function controlArena(canvas, buttons, view, actions) {
  const pixelsInLine = 16;
  const zoomForEachPixel = 0.006;
  const maxPixelsOfOneTurn = 60;  // A notch of a wheel counts for little more than a gesture.
  const maxPixelsOfTap = 6;
  const pressed = new Map();
  let travelled = 0;

  // As on a map, the plain wheel scrolls the page. A trackpad's pinch comes with Ctrl.
  canvas.addEventListener("wheel", (event) => {
    const scale = event.deltaMode ? pixelsInLine : 1;
    if (event.ctrlKey || event.metaKey) {
      const axis = event.shiftKey ? "offset" : "time";
      const pixels = clamp((event.deltaY || event.deltaX) * scale, -maxPixelsOfOneTurn, maxPixelsOfOneTurn);
      view.zoom(axis, Math.exp(pixels * zoomForEachPixel), view.at(event.offsetX, event.offsetY)[axis]);
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      view.pan("time", (event.deltaX * scale) / view.width);
    } else {
      return actions.leave();
    }
    event.preventDefault();
    actions.draw();
  }, { passive: false });

  canvas.addEventListener("pointerdown", (event) => {
    if (pressed.size === 0) travelled = 0;
    pressed.set(event.pointerId, { x: event.offsetX, y: event.offsetY });
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const before = pressed.get(event.pointerId);
    if (!before) return actions.point(event);
    const now = { x: event.offsetX, y: event.offsetY };
    const [, other] = [...pressed].find(([id]) => id !== event.pointerId) ?? [];
    pressed.set(event.pointerId, now);
    travelled += Math.hypot(now.x - before.x, now.y - before.y);
    if (other) {
      const distance = (point) => Math.max(Math.hypot(point.x - other.x, point.y - other.y), 1);
      view.zoom("time", distance(before) / distance(now), view.at(other.x, other.y).time);
    } else {
      view.pan("time", (before.x - now.x) / view.width);
      view.pan("offset", (now.y - before.y) / view.height);
    }
    actions.leave();
    actions.draw();
  });
  canvas.addEventListener("pointerup", (event) => {
    if (pressed.delete(event.pointerId) && travelled < maxPixelsOfTap) actions.pick(event);
  });
  canvas.addEventListener("pointercancel", (event) => pressed.delete(event.pointerId));
  canvas.addEventListener("pointerleave", actions.leave);

  canvas.onkeydown = buttons.onkeydown = (event) => {
    const action = {
      ArrowLeft: () => view.pan("time", -0.2),
      ArrowRight: () => view.pan("time", 0.2),
      ArrowUp: () => view.pan("offset", 0.2),
      ArrowDown: () => view.pan("offset", -0.2),
      "+": () => actions.zoom(0.5),
      "=": () => actions.zoom(0.5),
      "-": () => actions.zoom(2),
      "]": () => actions.zoom(0.5, "offset"),
      "[": () => actions.zoom(2, "offset"),
      0: () => view.reset(),
      p: actions.showPeak,
      n: () => actions.step(1),
      b: () => actions.step(-1),
    }[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
    actions.draw();
  };
}
