// A `Panel` is a region of one of the console's screens that is filled from the server.
//
// Its screen tells it the facts that its content depends on, such as a model's name. When those
// change, it cancels its request and starts another, so it never shows the answer to an earlier
// question for long. It also shows the waiting and the failures, and polls if asked to.

import { focusAt, html, indexOfFocus, refill } from "../core/dom.js";
import { repeat, sleep } from "../core/repeat.js";
import { failure, notice, waiting } from "./messages.js";

// The spinner appears only after this long, so a quick answer replaces the old one with no flicker.
const GRACE_MS = 200;
const RETRY_MS = 3000; // The pause before a failed request is sent again
// A panel is not redrawn by polling until the reader has left it alone for this long.
const LEFT_ALONE_MS = 3000;
const LEFT_ALONE_WITH_SELECTION_MS = 30_000;

export class Panel {
  element = html("div", { class: "panel" });
  #lifetime;
  #key; // The facts, as JSON
  #current = new AbortController(); // Cancels the present question
  #question = null;
  #reply = null; // The latest that came
  #fault = null; // The error of the last request, if it failed
  #drawn = null; // What is on the screen, as JSON
  #lastUsed = Number.NEGATIVE_INFINITY;
  #focusBeforeWaiting = -1;

  /** The panel stops asking once `lifetime` is aborted. */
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

  /** Shows `draw()`, which needs no request, if the facts have changed. */
  draw(facts, draw) {
    if (this.#begin(facts)) this.#fill(draw());
  }

  clear() {
    this.draw("nothing", () => []);
  }

  /**
   * Asks a question if the facts have changed, and shows its answer. The question has:
   * - `ask(signal)`, which fetches the reply.
   * - `draw(reply)`, which returns the elements to show.
   * - `pause(reply)`, if it polls: the milliseconds until it asks again.
   * - `view`, if `draw` depends on more than the reply. A change redraws without asking.
   * - `delayMs`, if it is to wait before asking, so that typing can go on.
   */
  load(facts, question) {
    const isNew = this.#begin(facts);
    this.#question = isNew
      ? question
      : { ...this.#question, draw: question.draw, view: question.view };
    if (isNew) this.#run();
    else if (this.#reply !== null) this.#show();
  }

  /** Returns whether the facts are new. If they are, it cancels the present question. */
  #begin(facts) {
    const key = JSON.stringify([facts]);
    if (key === this.#key) return false;
    this.#key = key;
    this.#current.abort();
    return true;
  }

  /** Asks the question, and goes on polling or retrying until it is cancelled. */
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
      // Only the reader retries these. Otherwise a version that fails to load would be loaded again
      // and again.
      const waitsForTheReader = fault.isRefusal || (fault.isFromServer && !this.#question.pause);
      return waitsForTheReader ? null : RETRY_MS;
    });
  }

  /** Draws the reply or the failure, unless just that is on the screen already. */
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

  /** Whether someone is reading a chart or copying text here, so that new figures should wait. */
  #isInUse() {
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && this.element.contains(selection.anchorNode);
    const patience = isSelected ? LEFT_ALONE_WITH_SELECTION_MS : LEFT_ALONE_MS;
    return performance.now() - this.#lastUsed < patience;
  }

  /** Shows a spinner. The panel keeps its height, and `#fill` later gives the focus back. */
  #showWaiting() {
    const { offsetHeight } = this.element;
    const focus = Math.max(indexOfFocus(this.element), this.#focusBeforeWaiting);
    this.#fill(waiting());
    this.#focusBeforeWaiting = focus;
    this.element.style.minHeight = `${offsetHeight}px`; // So that the page does not jump
  }

  #fill(content) {
    this.element.ariaBusy = null;
    refill(this.element, content);
    this.element.style.minHeight = "";
    if (document.activeElement === document.body) focusAt(this.element, this.#focusBeforeWaiting);
    this.#focusBeforeWaiting = -1;
  }
}
