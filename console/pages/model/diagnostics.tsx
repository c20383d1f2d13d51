import type { DiagnosticWithExcerpt } from '../../../ts/protocol/status.js';
import { Badge, Card, Message, Scroller, type Tone } from '../../components/basics.js';

const TONES: Record<DiagnosticWithExcerpt['severity'], Tone> = { error: 'bad', warning: 'busy', notice: 'neutral' };

export function Diagnostics({ title, diagnostics }: { title: string; diagnostics: readonly DiagnosticWithExcerpt[] }) {
  return (
    <Card title={title}>
      <ul class="diagnostics">
        {diagnostics.map(({ severity, code, message, file, line, column, excerpt, fix }, at) => {
          const place = [file, line, column].filter(Boolean).join(':');
          return (
            <li key={at} class="stack">
              <p class="message">
                <Badge tone={TONES[severity]}>{code}</Badge> <Message text={message} />
              </p>
              {place && <p class="mono muted">{place}</p>}
              {excerpt && (
                <div class="code">
                  <Scroller label={`The line at ${place}`}>
                    <pre>
                      <span class="muted">{line} │ </span>
                      {excerpt.text}
                      {'\n'}
                      <span class="bad-text" aria-hidden="true">
                        {' '.repeat(`${line} │ `.length) + excerpt.marks}
                      </span>
                    </pre>
                  </Scroller>
                </div>
              )}
              {fix && (
                <p class="advice">
                  <strong>Fix:</strong> <Message text={fix} />
                </p>
              )}
            </li>
          );
        })}
      </ul>
    </Card>
  );
}
