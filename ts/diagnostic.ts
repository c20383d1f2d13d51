/** Something wrong with, or worth knowing about, a repository or a model. */
export interface Diagnostic {
  severity: 'error' | 'warning' | 'notice';
  /** A stable name for the kind of problem, such as `unknown-field`. */
  code: string;
  message: string;
  fix: string | null;
  file: string | null;
  /** From 1. Null if the problem is not inside a file. */
  line: number | null;
  column: number | null;
}

export interface Location {
  file: string;
  line?: number;
  column?: number;
}

export function renderDiagnostic({ severity, message, fix, file, line, column }: Diagnostic): string {
  const place = file === null ? '' : `\n --> ${line === null ? file : `${file}:${line}:${column}`}`;
  return `${severity}: ${message}${place}${fix === null ? '' : `\nhelp: ${fix}`}`;
}

/** Collects diagnostics, so that one run reports every independent mistake, once. */
export class Report {
  readonly diagnostics: Diagnostic[] = [];
  readonly #home: Location | undefined;

  /** `home` is blamed for whatever has no place of its own. */
  constructor(home?: Location) {
    this.#home = home;
  }

  get errors(): Diagnostic[] {
    return this.diagnostics.filter(({ severity }) => severity === 'error');
  }

  get failed(): boolean {
    return this.errors.length > 0;
  }

  error(code: string, at: Location | undefined, message: string, fix?: string): undefined {
    this.#add('error', code, at, message, fix);
  }

  warning(code: string, at: Location | undefined, message: string, fix?: string): undefined {
    this.#add('warning', code, at, message, fix);
  }

  notice(code: string, at: Location | undefined, message: string, fix?: string): undefined {
    this.#add('notice', code, at, message, fix);
  }

  #add(severity: Diagnostic['severity'], code: string, at: Location | undefined, message: string, fix?: string): void {
    const { file = null, line = null, column = null } = at ?? this.#home ?? {};
    const isRepeat = (d: Diagnostic) => d.message === message && d.file === file && d.line === line;
    if (this.diagnostics.some(isRepeat)) return;
    this.diagnostics.push({ severity, code, message, fix: fix ?? null, file, line, column });
  }
}
