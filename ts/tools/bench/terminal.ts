/** The report as plain text. */

import { printable } from '../../base/printable.js';
import type { ReportBlock, ReportSection } from './sections.js';
import { alignColumns } from './text.js';

export function renderText({ title, blocks }: ReportSection): string {
  return printable(`\n${title}\n${blocks.map(renderBlock).join('\n')}`.replaceAll(/\n{3,}/g, '\n\n').trimEnd());
}

function renderBlock(block: ReportBlock): string {
  switch (block.kind) {
    case 'table':
      return `\n${alignColumns(block.rows, block.leftColumns)}\n`;
    case 'code':
      return `\n${block.text}\n`;
    case 'text':
      return block.text.replaceAll('. ', '.\n');
    default:
      return `${block.kind}: ${block.text}`;
  }
}
