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

// While blocks are replaced the page is short for a moment, and the browser would scroll to its top.
let shrinking
function holdHeight() {
  document.body.style.minHeight = `${scrollY + innerHeight}px`
  clearTimeout(shrinking)
  shrinking = setTimeout(() => { document.body.style.minHeight = "" }, 10_000)
}

function reloadOnceServed() {
  fetch("static/js/bokeh.min.js", { method: "HEAD", cache: "no-store" })
    .then((answer) => answer.ok ? location.reload() : Promise.reject())
    .catch(() => setTimeout(reloadOnceServed, 2000))
}

// A page that the browser kept for its Back button has lost its session.
addEventListener("pageshow", (event) => { if (event.persisted) location.reload() })

window.WebSocket = class extends WebSocket {
  constructor(...given) {
    super(...given)
    this.addEventListener("message", (event) => {
      holdHeight()
      if (pressed || waiting.length) {
        event.stopImmediatePropagation()
        waiting.push(() => this.onmessage(event))
      }
    })
    this.addEventListener("close", () => {
      document.getElementById("ended").removeAttribute("hidden")
      if (document.getElementById("ended").dataset.returns) setTimeout(reloadOnceServed, 1000)
    })
  }
}

// Bokeh takes a press of 0.3 s for a gesture of its own, and then ignores the drag. No tool here uses that gesture.
Bokeh.require("core/ui_gestures").UIGestures.press_threshold = 1e9
