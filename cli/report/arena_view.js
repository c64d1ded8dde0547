// Which times and offsets of a plan are in sight, and where they lie on the canvas.
class ArenaView {
  static margin = { left: 62, right: 10, top: 20, bottom: 38 };

  constructor(plan) {
    const first = plan.live[0]?.[0] ?? 0;
    this.whole = {
      time: [first, Math.max(plan.live.at(-1)?.[0] ?? 0, first + 1)],
      offset: [0, Math.max(plan.arena, 1) * 1.04],
    };
    this.resize(100, 100);
    this.reset();
  }

  resize(width, height) {
    const { left, right, top, bottom } = ArenaView.margin;
    [this.width, this.height] = [width - left - right, height - top - bottom];
  }

  reset() {
    Object.assign(this, this.whole);
  }

  x(time) {
    return ArenaView.margin.left + ((time - this.time[0]) / span(this.time)) * this.width;
  }

  y(offset) {
    return ArenaView.margin.top + (1 - (offset - this.offset[0]) / span(this.offset)) * this.height;
  }

  at(x, y) {
    return {
      time: this.time[0] + ((x - ArenaView.margin.left) / this.width) * span(this.time),
      offset: this.offset[0] + (1 - (y - ArenaView.margin.top) / this.height) * span(this.offset),
    };
  }

  shows(axis, value) {
    return this[axis][0] <= value && value <= this[axis][1];
  }

  middle(axis) {
    return this[axis][0] + span(this[axis]) / 2;
  }

  fitted(axis, length) {
    return Math.min(Math.max(length, 2), span(this.whole[axis]));
  }

  centreOn(axis, value, length = span(this[axis])) {
    const kept = this.fitted(axis, length);
    const from = clamp(value - kept / 2, this.whole[axis][0], this.whole[axis][1] - kept);
    this[axis] = [from, from + kept];
  }

  // By a share of what is in sight.
  pan(axis, share) {
    this.centreOn(axis, this.middle(axis) + share * span(this[axis]));
  }

  // `anchor` stays where it is on the canvas.
  zoom(axis, factor, anchor = this.middle(axis)) {
    const length = this.fitted(axis, span(this[axis]) * factor);
    this.centreOn(axis, anchor + ((this.middle(axis) - anchor) * length) / span(this[axis]), length);
  }
}
