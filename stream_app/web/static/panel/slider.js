// The time slider, which selects the moment that the map shows, and plays forward from it.

import { get, Poll } from "../requests.js";
import { byId, say } from "../text.js";
import { parseTime, stamped, written, zoneAt } from "../times.js";
import { notice, noticeErrors } from "./notices.js";

const RANGE_EVERY_MS = 5000;
const PLAY_EVERY_MS = 250;
const WHOLE_PLAY_S = 90; // The default speed is the slowest that plays the slider's range within this time.

export class Slider {
  time = null; // In milliseconds. Null means the present.
  #range = null; // The first and last times in the archive.
  #windowEnd = null; // Where a narrowed range ends. Null while that is the end of the archive.
  #playing = null;
  #isSpeedChosen = false;

  /** `onChange` receives true if the time changed by playing, and false after a jump. */
  constructor(onChange) {
    this.onChange = onChange;
    byId("slider").oninput = ({ target }) => this.jumpTo(target.valueAsNumber * 1000);
    byId("moment").onchange = ({ target }) => {
      const time = parseTime(target.value);
      if (time === null && target.value.trim()) this.#refuse(target.value);
      else this.jumpTo(time);
    };
    byId("moment").onblur = () => this.#show();
    byId("window").onchange = () => {
      this.#centreWindow();
      this.#show();
    };
    byId("moment").onfocus = () => this.#pause();
    byId("live").onclick = () => this.jumpTo(null);
    byId("play").onclick = () => (this.#playing ? this.#pause() : this.#play());
    byId("speed").onchange = () => (this.#isSpeedChosen = true);
    new Poll((signal) => this.#loadRange(signal), noticeErrors("range-error")).start();
  }

  get hasPast() {
    return this.#range !== null;
  }

  jumpTo(time) {
    this.#pause();
    this.#set(time, false);
  }

  /** The first and last times on the slider. One wrong date would stretch the whole range, so it can be narrowed. */
  get #window() {
    const [first, last] = this.#range;
    const end = Math.min(last, Math.max(this.#windowEnd ?? last, first + this.#windowMs));
    return [Math.max(first, end - this.#windowMs), end];
  }

  get #windowMs() {
    return byId("window").value * 3_600_000;
  }

  #centreWindow() {
    this.#windowEnd = this.time === null ? null : this.time + this.#windowMs / 2;
  }

  /** The text stays in the field, marked as wrong, until the time changes. Null clears the mark. */
  #refuse(text) {
    byId("moment").ariaInvalid = text !== null;
    const remedy = "write one that exists, as 2024-07-13 12:00:00. The map has not changed.";
    notice("moment", text !== null && `That is no time: ${remedy}`, "warning");
  }

  async #loadRange(signal) {
    const { range = null, no_archive, why, warnings = [] } = await get("map/past", {}, signal);
    this.#range = range;
    const advice = no_archive
      ? "To go back in time, keep an archive: `stream-app serve --archive`."
      : "The archive has no event yet.";
    say(byId("no-past"), !range && (why ?? advice));
    notice("gaps", this.time !== null && warnings.join(" "), "warning");
    this.#show();
    return RANGE_EVERY_MS;
  }

  #play() {
    if (this.time === null || this.time >= this.#range[1]) this.#set(this.#window[0], false);
    this.#playing = setInterval(() => {
      const time = this.time + PLAY_EVERY_MS * byId("speed").value;
      if (this.#range && time < this.#range[1]) this.#set(time, true);
      else this.jumpTo(null);
    }, PLAY_EVERY_MS);
    this.#show();
  }

  #pause() {
    clearInterval(this.#playing);
    this.#playing = null;
    this.#show();
  }

  #set(time, isPlayed) {
    this.time = time;
    this.#refuse(null);
    if (time === null || (this.#range && (time < this.#window[0] || time > this.#window[1] + 1000)))
      this.#centreWindow();
    this.#show();
    this.onChange(isPlayed);
  }

  #show() {
    const [range, time] = [this.#range, this.time];
    document.body.classList.toggle("past", time !== null);
    byId("player").hidden = !range;
    byId("live").hidden = !range && time === null;
    byId("live").ariaPressed = time === null;
    byId("play").ariaLabel = this.#playing ? "Pause" : "Play";
    if (!range) return;
    // The slider counts whole seconds. Both ends are rounded up, so that the map at each end includes that event.
    const [min, max] = this.#window.map((end) => Math.ceil(end / 1000));
    Object.assign(byId("slider"), {
      min,
      max,
      value: time === null ? max : time / 1000,
      ariaValueText: time === null ? "Live" : stamped(time),
    });
    byId("moment").placeholder = written(range[1]);
    byId("zone").textContent = zoneAt(time ?? range[1]);
    const isUsers = document.activeElement === byId("moment") || byId("moment").ariaInvalid === "true";
    if (!isUsers) byId("moment").value = time === null ? "" : written(time);
    if (!this.#isSpeedChosen && !this.#playing) {
      const speeds = [...byId("speed").options].map(({ value }) => value);
      byId("speed").value = speeds.find((speed) => speed * WHOLE_PLAY_S >= max - min) ?? speeds.at(-1);
    }
  }
}
