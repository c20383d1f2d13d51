export const SIDE = 8;

/** Pen strokes as SVG paths, on the 8 × 8 grid. */
const STROKES = [
  'M4 .6C1.3 .6 1.3 7.4 4 7.4C6.8 7.4 6.8 .6 4 .6',
  'M3.2 2L4.2 .5V7.6M3.8 1V7.6',
  'M2.3 1.8C2.5 0 5.5 0 4.8 2.8L2.8 7.2H6.4',
  'M2.2 1.2C5.5 -.6 6 2.4 3.8 3.4C7.5 4.2 6.4 8.4 2.3 7.2',
  'M4.2 .5L1.8 4.9H6.3M5.5 2.4L4.2 7.6',
  'M6 .7H2.4L2.3 3.4C6.6 2.6 6 8.2 2.4 7.2',
  'M4.2 .5C1.5 3 2 7.4 4.4 7.4C7.2 7.2 6.6 3.6 2.6 4.8',
  'M2.4 .8H5.9L3.2 7.6M2.4 4.1H6.4',
  'M4 3.8C1 2.4 2.4 .6 4 .6C6.2 .6 6 2.4 4 3.8C1.6 5.6 2.6 7.4 4 7.4C6.2 7.4 6.2 5.2 4 3.8',
  'M5.4 3.4C1 5 1.4 .4 4 .6C6.4 .8 7 8.6 2.6 7.2',
];

const pad = new OffscreenCanvas(SIDE, SIDE).getContext('2d', { willReadFrequently: true });

/** White ink on nothing, in a slightly different hand each time. */
export function drawDigit(digit: number): ImageData {
  if (!pad) throw new Error('this browser has no 2D canvas');
  const wobble = (most: number) => (Math.random() * 2 - 1) * most;
  const slant = wobble(0.1);
  pad.reset();
  pad.setTransform(1, 0, slant, 1, wobble(0.2) - (slant * SIDE) / 2, 0);
  Object.assign(pad, { strokeStyle: 'white', lineWidth: 1.4 + wobble(0.2), lineCap: 'round', lineJoin: 'round' });
  pad.stroke(new Path2D(STROKES[digit]));
  return pad.getImageData(0, 0, SIDE, SIDE);
}
