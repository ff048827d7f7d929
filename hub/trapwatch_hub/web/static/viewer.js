// Pans and zooms an SVG by mouse, wheel and fingers, and tells of taps and of boxes that are drawn.

const TAP_PIXELS = 6;

export function viewer(svg, width, height, { onTap, onDraw, isDrawing }) {
  const pointers = new Map();
  let view = { x: 0, y: 0, width, height };
  let press = null;

  const at = ({ clientX, clientY }) => new DOMPoint(clientX, clientY).matrixTransform(svg.getScreenCTM().inverse());
  const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

  function show({ x, y, width: wide }) {
    const high = (wide * height) / width;
    view = { x: clamp(x, -wide / 2, width - wide / 2), y: clamp(y, -high / 2, height - high / 2), width: wide, height: high };
    svg.setAttribute("viewBox", `${view.x} ${view.y} ${view.width} ${view.height}`);
  }

  function zoom(factor, around = { x: view.x + view.width / 2, y: view.y + view.height / 2 }) {
    const share = clamp(view.width / factor, Math.min(80, width), width) / view.width;
    show({ x: around.x + (view.x - around.x) * share, y: around.y + (view.y - around.y) * share, width: view.width * share });
  }

  function boxFrom(event) {
    const [from, to] = [press.point, at(event)];
    return [Math.min(from.x, to.x), Math.min(from.y, to.y), Math.max(from.x, to.x), Math.max(from.y, to.y)];
  }

  svg.addEventListener("wheel", (event) => (event.preventDefault(), zoom(1.002 ** -event.deltaY, at(event))), { passive: false });
  svg.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    pointers.set(event.pointerId, event);
    svg.setPointerCapture(event.pointerId);
    press = pointers.size === 1 ? { event, point: at(event), draws: isDrawing() || event.shiftKey, moved: false } : null;
  });
  svg.addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    const other = [...pointers.values()].find((one) => one !== before);
    const apart = (one, two) => Math.hypot(one.clientX - two.clientX, one.clientY - two.clientY);
    if (press && !(press.moved ||= apart(event, press.event) > TAP_PIXELS)) return;
    pointers.set(event.pointerId, event);
    if (other) zoom(apart(event, other) / Math.max(apart(before, other), 1), at(other));
    else if (press?.draws) onDraw(boxFrom(event), false);
    else show({ ...view, x: view.x + at(before).x - at(event).x, y: view.y + at(before).y - at(event).y });
  });
  svg.addEventListener("pointerup", (event) => {
    pointers.delete(event.pointerId);
    if (press?.moved && press.draws) onDraw(boxFrom(event), true);
  });
  svg.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  // On the click, or a finger's click would land in the dialog that the tap has opened.
  svg.addEventListener("click", () => press && !press.moved && onTap(press.point));

  show(view);
  return { zoom, centreOn: (x, y, wide) => show({ x: x - wide / 2, y: y - (wide * height) / width / 2, width: wide }) };
}
