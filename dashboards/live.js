// A redraw while the mouse button is down would lose the click or drag, so server messages are queued until release.
let pressed = false
const queued = []

function release() {
  pressed = false
  // Deferred, because the click event fires after pointerup.
  setTimeout(() => {
    while (!pressed && queued.length) queued.shift()()
  })
}

addEventListener("pointerdown", (event) => { pressed = event.button == 0 }, true)
addEventListener("pointermove", (event) => { if (pressed && !event.buttons) release() }, true)
for (const name of ["pointerup", "pointercancel", "change"]) addEventListener(name, release, true)
addEventListener("blur", release)

// While blocks are replaced the page is short for a moment, and the browser would scroll to its top.
let heightTimer
function holdHeight() {
  document.body.style.minHeight = `${scrollY + innerHeight}px`
  clearTimeout(heightTimer)
  heightTimer = setTimeout(() => { document.body.style.minHeight = "" }, 10_000)
}

function reloadWhenServerReturns() {
  fetch("static/js/bokeh.min.js", { method: "HEAD", cache: "no-store" })
    .then((answer) => answer.ok ? location.reload() : Promise.reject())
    .catch(() => setTimeout(reloadWhenServerReturns, 2000))
}

// A page restored from the back/forward cache has lost its Bokeh session.
addEventListener("pageshow", (event) => { if (event.persisted) location.reload() })

window.WebSocket = class extends WebSocket {
  constructor(...given) {
    super(...given)
    this.addEventListener("message", (event) => {
      holdHeight()
      if (pressed || queued.length) {
        event.stopImmediatePropagation()
        queued.push(() => this.onmessage(event))
      }
    })
    this.addEventListener("close", () => {
      document.getElementById("ended").removeAttribute("hidden")
      if (document.getElementById("ended").dataset.returns) setTimeout(reloadWhenServerReturns, 1000)
    })
  }
}

// Bokeh treats 0.3 s without movement as a press gesture and then ignores the drag. No tool here uses press.
Bokeh.require("core/ui_gestures").UIGestures.press_threshold = 1e9
