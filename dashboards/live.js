// A redraw between a press and its release would lose the click or the drag, so the server's messages wait for it.
let pressed = false
const waiting = []

function release() {
  pressed = false
  // After the click, which follows the release.
  setTimeout(() => {
    while (!pressed && waiting.length) waiting.shift()()
  })
}

addEventListener("pointerdown", (event) => { pressed = event.button == 0 }, true)
addEventListener("pointermove", (event) => { if (pressed && !event.buttons) release() }, true)
for (const name of ["pointerup", "pointercancel", "change"]) addEventListener(name, release, true)
addEventListener("blur", release)

window.WebSocket = class extends WebSocket {
  constructor(...given) {
    super(...given)
    this.addEventListener("message", (event) => {
      if (pressed || waiting.length) {
        event.stopImmediatePropagation()
        waiting.push(() => this.onmessage(event))
      }
    })
    this.addEventListener("close", () => document.getElementById("ended")?.removeAttribute("hidden"))
  }
}

// Bokeh takes a press of 0.3 s for a gesture of its own, and then ignores the drag. No tool here uses that gesture.
Bokeh.require("core/ui_gestures").UIGestures.press_threshold = 1e9
