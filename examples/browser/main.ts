/** A wall of tiles that each keep one request in flight. They share one WebSocket, and the server batches them. */

import { createClient } from 'nereid-server/client';
import { drawDigit, SIDE } from './digits.js';
import type { Models } from './models.js';

const TILES = 44;
const PAUSE_MS = 600;

const client = createClient<Models>(new URLSearchParams(location.search).get('server') ?? 'ws://localhost:8000');
const element = (id: string) => document.getElementById(id) as HTMLElement;
const score = { answers: 0, right: 0 };

async function classify(pixels: Float32Array): Promise<{ digit: number; probability: number }> {
  const { outputs } = await client.infer('digits', { inputs: { pixels: { data: pixels, shape: [1, SIDE * SIDE] } } });
  const probability = Math.max(...outputs.probabilities.data);
  return { digit: outputs.probabilities.data.indexOf(probability), probability };
}

async function runTile(): Promise<never> {
  const tile = element('wall').appendChild(document.createElement('figure'));
  const canvas = tile.appendChild(Object.assign(document.createElement('canvas'), { width: SIDE, height: SIDE }));
  const caption = tile.appendChild(document.createElement('figcaption'));
  for (;;) {
    const drawn = Math.floor(Math.random() * 10);
    const image = drawDigit(drawn);
    try {
      // The model was trained on ink from 0 to 16.
      const ink = Float32Array.from({ length: SIDE * SIDE }, (_, at) => (image.data[at * 4 + 3] ?? 0) / 16);
      const { digit, probability } = await classify(ink);
      canvas.getContext('2d')?.putImageData(image, 0, 0);
      caption.innerHTML = `<b>${digit}</b> <small>${Math.round(probability * 100)}%</small>`;
      caption.classList.toggle('wrong', digit !== drawn);
      score.answers++;
      score.right += Number(digit === drawn);
      element('status').textContent = `${score.answers} answers, ${score.right} right`;
      element('problem').textContent = '';
    } catch (error) {
      element('problem').textContent = (error as Error).message;
    }
    await new Promise((resume) => setTimeout(resume, PAUSE_MS * (0.5 + Math.random())));
  }
}

for (let tile = 0; tile < TILES; tile++) void runTile();
