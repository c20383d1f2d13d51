import { useState } from 'preact/hooks';
import { apiKey } from '../api.js';
import { useStore } from '../store.js';

/** `onDone` is given in a dialog, which can also be left with no change. */
export function KeyForm({ onDone }: { onDone?: () => void }) {
  const key = useStore(apiKey);
  const [typed, setTyped] = useState('');
  const finish = (chosen: string) => {
    apiKey.set(chosen);
    setTyped('');
    onDone?.();
  };
  return (
    <form
      class="stack"
      onSubmit={(event) => {
        event.preventDefault();
        finish(typed.trim());
      }}
    >
      <label class="field">
        API key
        <input
          type="password"
          autocomplete="off"
          required
          pattern="\s*[!-~]+\s*"
          title="A key has only visible ASCII characters."
          value={typed}
          onInput={(event) => setTyped(event.currentTarget.value)}
        />
      </label>
      <p class="muted">
        An inference key lets you try models, and a control key lets you load them. The key stays in this tab.
      </p>
      <div class="row">
        <button type="submit" class="primary">
          Use this key
        </button>
        {key && (
          <button type="button" onClick={() => finish('')}>
            Forget the key
          </button>
        )}
        {onDone && (
          <button type="button" onClick={onDone}>
            Cancel
          </button>
        )}
      </div>
    </form>
  );
}
