// The time slider: which moment the map shows, and playing from there.

import { get, Poll } from "../requests.js";
import { byId, instant, parseTime, say } from "../text.js";
import { notice, noticeErrors } from "./notices.js";

const RANGE_EVERY_MS = 5000;
const PLAY_EVERY_MS = 250;
const WHOLE_PLAY_S = 90; // The first speed is the least that plays the whole archive within this.

const written = (ms) => instant(ms).slice(0, 19).replace("T", " ");

export class Slider {
  time = null; // In milliseconds. Null is the present.
  #range = null; // The first and last times in the archive.
  #playing = null;
  #isSpeedChosen = false;

  /** `onChange` is told whether the time came from playing, as against a jump. */
  constructor(onChange) {
    this.onChange = onChange;
    byId("slider").oninput = ({ target }) => this.jumpTo(target.valueAsNumber * 1000);
    byId("moment").onchange = ({ target }) => {
      const time = parseTime(target.value);
      notice("moment", time === null && "That is no time: write it as 2024-07-13 12:00:00.", "warning");
      if (time !== null) this.jumpTo(time);
    };
    byId("moment").onblur = () => {
      notice("moment", null);
      this.#show();
    };
    byId("moment").onfocus = () => this.#pause();
    byId("live").onclick = () => this.jumpTo(null);
    byId("play").onclick = () => (this.#playing ? this.#pause() : this.#play());
    byId("speed").onchange = () => (this.#isSpeedChosen = true);
    new Poll((signal) => this.#loadRange(signal), noticeErrors("range-error")).start();
  }

  jumpTo(time) {
    this.#pause();
    this.#set(time, false);
  }

  async #loadRange(signal) {
    const { range = null, no_archive, warnings = [] } = await get("map/past", {}, signal);
    this.#range = range;
    const advice = no_archive
      ? "To go back in time, keep an archive: `stream-app serve --archive`."
      : "The archive has no event yet.";
    say(byId("no-past"), !range && advice);
    notice("gaps", this.time !== null && warnings.join(" "), "warning");
    if (range && !this.#isSpeedChosen && !this.#playing) {
      const speeds = [...byId("speed").options].map(({ value }) => value);
      byId("speed").value = speeds.find((speed) => speed * WHOLE_PLAY_S * 1000 >= range[1] - range[0]) ?? speeds.at(-1);
    }
    this.#show();
    return RANGE_EVERY_MS;
  }

  #play() {
    if (this.time === null || this.time >= this.#range[1]) this.#set(this.#range[0], false);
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
    // The slider is in whole seconds, and its ends take in the first event and the last.
    const [min, max] = range.map((end) => Math.ceil(end / 1000));
    Object.assign(byId("slider"), {
      min,
      max,
      value: time === null ? max : time / 1000,
      ariaValueText: time === null ? "Live" : instant(time),
    });
    byId("moment").placeholder = written(range[1]);
    if (document.activeElement !== byId("moment")) byId("moment").value = time === null ? "" : written(time);
  }
}
