// A part of a screen that is filled from the server. It never shows the answer to an earlier question.

import { focusAt, html, placeOfFocus, refill } from "../core/dom.js";
import { repeat, sleep } from "../core/repeat.js";
import { failure, notice, waiting } from "./messages.js";

// A quick answer replaces the old one with no flicker in between.
const GRACE_MS = 200;
const RETRY_MS = 3000;
const LEFT_ALONE_MS = 3000;

export class Panel {
  element = html("div", { class: "panel" });
  #lifetime;
  #key;
  #current = new AbortController();
  #question = null;
  #reply = null;
  #fault = null;
  #drawn = null;
  #lastUsed = Number.NEGATIVE_INFINITY;
  #focusBeforeWaiting = -1;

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

  clear() {
    this.draw("nothing", () => []);
  }

  /**
   * Shows `draw(await ask(signal))`, and asks again only when the facts change or after `pause(reply)`.
   * `view` is whatever else `draw` depends on, and `delayMs` lets typing go on first.
   */
  load(facts, question) {
    const isNew = this.#begin(facts);
    this.#question = isNew
      ? question
      : { ...this.#question, draw: question.draw, view: question.view };
    if (isNew) this.#run();
    else if (this.#reply !== null) this.#show();
  }

  #begin(facts) {
    const key = JSON.stringify([facts]);
    if (key === this.#key) return false;
    this.#key = key;
    this.#current.abort();
    return true;
  }

  async #run() {
    const { ask, pause = () => null, delayMs = 0 } = this.#question;
    this.#current.abort();
    this.#current = new AbortController();
    const signal = AbortSignal.any([this.#lifetime, this.#current.signal]);
    this.#reply = null;
    this.#drawn = null;
    this.element.ariaBusy = "true";
    setTimeout(() => {
      if (!signal.aborted && this.element.ariaBusy) this.#showWaiting();
    }, GRACE_MS + delayMs);
    if (delayMs) await sleep(delayMs);

    repeat(signal, async () => {
      const { reply, fault } = await ask(signal).then(
        (reply) => ({ reply, fault: null }),
        (fault) => ({ reply: this.#reply, fault }),
      );
      if (signal.aborted) return null;
      if (this.#drawn !== null && this.#isInUse()) return LEFT_ALONE_MS;
      this.#reply = reply;
      this.#fault = fault;
      this.#show();
      if (fault === null) return pause(reply);
      // A version that failed to load would otherwise be loaded again and again.
      const waitsForTheReader = fault.isRefusal || (fault.isFromServer && !this.#question.pause);
      return waitsForTheReader ? null : RETRY_MS;
    });
  }

  #show() {
    const { draw, view } = this.#question;
    const fault = this.#fault;
    const state = JSON.stringify([this.#reply, fault?.message, view]);
    if (state === this.#drawn) return;
    this.#drawn = state;
    if (this.#reply === null) return this.#fill(failure(fault, () => this.#run()));
    const warning = fault && notice("warning", `This is the last answer. ${fault.message}`);
    this.#fill([warning, draw(this.#reply)]);
  }

  /** New figures wait for someone who is reading a chart, or copying some text. */
  #isInUse() {
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && this.element.contains(selection.anchorNode);
    return performance.now() - this.#lastUsed < LEFT_ALONE_MS * (isSelected ? 10 : 1);
  }

  /** It keeps its height, so that the page does not jump, and later gives the focus back. */
  #showWaiting() {
    const { offsetHeight } = this.element;
    const focus = Math.max(placeOfFocus(this.element), this.#focusBeforeWaiting);
    this.#fill(waiting());
    this.#focusBeforeWaiting = focus;
    this.element.style.minHeight = `${offsetHeight}px`;
  }

  #fill(content) {
    this.element.ariaBusy = null;
    refill(this.element, content);
    this.element.style.minHeight = "";
    if (document.activeElement === document.body) focusAt(this.element, this.#focusBeforeWaiting);
    this.#focusBeforeWaiting = -1;
  }
}
