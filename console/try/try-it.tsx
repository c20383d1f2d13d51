import { useState } from 'preact/hooks';
import type { ModelDetails, ServingStatus } from '../../ts/protocol/status.js';
import { Choice } from '../components/basics.js';
import { ChatForm, CompletionForm } from './generation.js';
import { InputsForm, takesPlainInputs } from './inputs.js';
import { EmbedForm, RerankForm } from './retrieval.js';
import { TensorsForm } from './tensors.js';

const FORMS = {
  chat: { title: 'Chat', Form: ChatForm },
  completion: { title: 'Continue a text', Form: CompletionForm },
  embed: { title: 'Embed', Form: EmbedForm },
  rerank: { title: 'Rank', Form: RerankForm },
  inputs: { title: 'Text or image', Form: InputsForm },
  tensors: { title: 'Tensors', Form: TensorsForm },
};

type FormName = keyof typeof FORMS;

/** The forms that suit a model, from the best. Tensors suit any. */
function formsFor(serving: ServingStatus): FormName[] {
  const { task, image_inputs } = serving;
  if (task === 'chat') return ['chat', 'completion', 'tensors'];
  if (task && image_inputs.length === 0) return [task, 'tensors'];
  return takesPlainInputs(serving) ? ['inputs', 'tensors'] : ['tensors'];
}

export function TryIt({ model: { name, versions, access }, serving }: { model: ModelDetails; serving: ServingStatus }) {
  const [chosen, setChosen] = useState<FormName>();
  const [version, setVersion] = useState('');
  if (access.inference)
    return (
      <p class="card empty">You cannot run this model: {access.inference.split(';')[0]}. Set one with Key, above.</p>
    );
  const forms = formsFor(serving);
  const current = forms.find((form) => form === chosen) ?? forms[0] ?? 'tensors';
  const { Form } = FORMS[current];
  const options = Object.fromEntries(forms.map((form) => [form, FORMS[form].title])) as Record<FormName, string>;
  return (
    <>
      {forms.length + versions.length > 2 && (
        <div class="row">
          {forms.length > 1 && <Choice label="Form" options={options} value={current} onChange={setChosen} />}
          {versions.length > 1 && (
            <select aria-label="Version" value={version} onChange={(event) => setVersion(event.currentTarget.value)}>
              <option value="">Any version</option>
              {versions.map((each) => (
                <option key={each} value={each}>
                  Version {each}
                </option>
              ))}
            </select>
          )}
        </div>
      )}
      <Form name={name} version={version || undefined} serving={serving} />
    </>
  );
}
