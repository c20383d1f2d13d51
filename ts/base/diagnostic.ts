import type { DiagnosticCode } from './codes.js';
import { excerpt } from './excerpt.js';

/** Something wrong with, or worth knowing about, a repository or a model. */
export interface Diagnostic {
  severity: 'error' | 'warning' | 'notice';
  /** A stable name for the kind of problem, such as `unknown-field`. */
  code: string;
  message: string;
  /** What the user can do about it, if that is known. */
  fix: string | null;
  file: string | null;
  /** The line in `file`, counted from 1. Null if the problem is not inside a file. */
  line: number | null;
  column: number | null;
}

/** The place in a file that a diagnostic points at. */
export interface Location {
  file: string;
  line?: number;
  column?: number;
  /** The text of that line, for the excerpt under the message. */
  source?: string | undefined;
}

/** Each diagnostic's source line. It is kept apart so that a `Diagnostic` stays the plain data that callers see. */
const SOURCES = new WeakMap<Diagnostic, string>();

/** Colours one part of a rendered diagnostic. */
export type TextStyler = (part: Diagnostic['severity'] | 'help' | 'faint', text: string) => string;

export function renderDiagnostic(diagnostic: Diagnostic): string {
  return paintDiagnostic(diagnostic, (_, text) => text);
}

/** The line that a diagnostic points at, with the carets that go under it. */
export function sourceExcerpt(diagnostic: Diagnostic): ReturnType<typeof excerpt> | undefined {
  const source = SOURCES.get(diagnostic);
  return source && diagnostic.line && diagnostic.column ? excerpt(source, diagnostic.column) : undefined;
}

export function paintDiagnostic(diagnostic: Diagnostic, paint: TextStyler): string {
  const { severity, code, message, fix, file, line, column } = diagnostic;
  const [headline, ...details] = message.split('\n');
  const lines = [`${paint(severity, `${severity}:`)} ${headline} ${paint('faint', `[${code}]`)}`, ...details];
  if (file !== null) lines.push(` ${paint('faint', '-->')} ${[file, line, column].filter(Boolean).join(':')}`);
  const source = sourceExcerpt(diagnostic);
  if (source) {
    const { text, marks } = source;
    const gutter = (label: string) => paint('faint', `${label.padStart(String(line).length + 1)} |`);
    lines.push(`${gutter(String(line))} ${text}`, `${gutter('')} ${paint(severity, marks)}`);
  }
  if (fix !== null) lines.push(`${paint('help', 'help:')} ${fix}`);
  return lines.join('\n');
}

/** Collects diagnostics, so that one run reports every independent mistake, once. */
export class DiagnosticCollector {
  readonly diagnostics: Diagnostic[] = [];
  readonly #defaultLocation: Location | undefined;

  /** `defaultLocation` is used for diagnostics that have no location of their own. */
  constructor(defaultLocation?: Location) {
    this.#defaultLocation = defaultLocation;
  }

  get errors(): Diagnostic[] {
    return this.diagnostics.filter(({ severity }) => severity === 'error');
  }

  get failed(): boolean {
    return this.errors.length > 0;
  }

  error(code: DiagnosticCode, at: Location | undefined, message: string, fix?: string): undefined {
    this.#add('error', code, at, message, fix);
  }

  warning(code: DiagnosticCode, at: Location | undefined, message: string, fix?: string): undefined {
    this.#add('warning', code, at, message, fix);
  }

  notice(code: DiagnosticCode, at: Location | undefined, message: string, fix?: string): undefined {
    this.#add('notice', code, at, message, fix);
  }

  /** A new, empty report with the same default location, for a check whose errors must be told from earlier ones. */
  apart(): DiagnosticCollector {
    return new DiagnosticCollector(this.#defaultLocation);
  }

  /** Adds diagnostics from elsewhere, leaving out those that this report already has. */
  adopt(diagnostics: readonly Diagnostic[]): void {
    for (const added of diagnostics) {
      const isRepeat = (d: Diagnostic) => d.message === added.message && d.file === added.file && d.line === added.line;
      if (!this.diagnostics.some(isRepeat)) this.diagnostics.push(added);
    }
  }

  #add(
    severity: Diagnostic['severity'],
    code: DiagnosticCode,
    at: Location | undefined,
    message: string,
    fix?: string,
  ): void {
    const { file = null, line = null, column = null, source } = at ?? this.#defaultLocation ?? {};
    const diagnostic = { severity, code, message, fix: fix ?? null, file, line, column };
    if (source) SOURCES.set(diagnostic, source);
    this.adopt([diagnostic]);
  }
}
