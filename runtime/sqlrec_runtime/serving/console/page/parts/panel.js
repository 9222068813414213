// A part of a screen that is filled from the server. It never shows the answer to an earlier question.

import { html, refill } from "../core/dom.js";
import { repeat, sleep } from "../core/repeat.js";
import { failure, notice, waiting } from "./messages.js";

// A quick answer replaces the old one with no flicker in between.
const GRACE_MS = 200;
const RETRY_MS = 5000;
const LEFT_ALONE_MS = 3000;

export class Panel {
  element = html("div", { class: "panel" });
  #lifetime;
  #key;
  #current = new AbortController();
  #lastUsed = Number.NEGATIVE_INFINITY;

  /** It stops asking once `lifetime` is aborted. */
  constructor(lifetime) {
    this.#lifetime = lifetime;
    const noteUse = (event) => {
      if (event.type === "pointerdown" || event.target.closest(".plot")) {
        this.#lastUsed = performance.now();
      }
    };
    for (const type of ["pointerdown", "pointermove", "keydown"]) {
      this.element.addEventListener(type, noteUse);
    }
  }

  /** Shows what needs no request. `facts` are all that it depends on. */
  draw(facts, draw) {
    if (this.#begin(facts)) this.#fill(draw());
  }

  /**
   * Shows `draw(await ask(signal))`, unless it has done so for the same facts.
   * `pause(reply)` is the time until it asks again, and `delayMs` lets typing go on first.
   */
  load(facts, question) {
    if (this.#begin(facts)) this.#run(question);
  }

  isShowing(facts) {
    return JSON.stringify([facts]) === this.#key;
  }

  #begin(facts) {
    if (this.isShowing(facts)) return false;
    this.#key = JSON.stringify([facts]);
    this.#current.abort();
    return true;
  }

  async #run(question) {
    const { ask, draw, pause = () => null, delayMs = 0 } = question;
    this.#current.abort();
    this.#current = new AbortController();
    const signal = AbortSignal.any([this.#lifetime, this.#current.signal]);
    let reply = null;
    let drawn = null;
    this.element.ariaBusy = "true";
    setTimeout(() => {
      if (!signal.aborted && this.element.ariaBusy) this.#fill(waiting());
    }, GRACE_MS + delayMs);
    if (delayMs) await sleep(delayMs);

    repeat(signal, async () => {
      try {
        reply = await ask(signal);
      } catch (error) {
        if (signal.aborted) return null;
        const isFollowed = reply !== null;
        const stale = () => notice("warning", `These are the last figures. ${error.message}`);
        if (drawn !== error.message) {
          this.#fill(
            isFollowed ? [stale(), draw(reply)] : failure(error, () => this.#run(question)),
          );
        }
        drawn = error.message;
        return question.pause ? RETRY_MS : null;
      }
      if (signal.aborted) return null;
      const text = JSON.stringify(reply);
      if (text !== drawn && !(drawn !== null && this.#isInUse())) {
        drawn = text;
        this.#fill(draw(reply));
      }
      return pause(reply);
    });
  }

  /** New figures wait for someone who is reading a chart, or copying some text. */
  #isInUse() {
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && this.element.contains(selection.anchorNode);
    return performance.now() - this.#lastUsed < LEFT_ALONE_MS * (isSelected ? 10 : 1);
  }

  #fill(content) {
    this.element.ariaBusy = null;
    refill(this.element, content);
  }
}
