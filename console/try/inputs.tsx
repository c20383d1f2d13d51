/** The form for a model whose inputs are texts and images. It calls `generate`. */

import { useEffect, useState } from 'preact/hooks';
import { shellWord } from '../../ts/base/shell.js';
import { modelPath } from '../../ts/client/http.js';
import type { ServingStatus } from '../../ts/protocol/status.js';
import { type Answer, showFindings } from './findings.js';
import { Code, curl, curlJson, literal, pythonPost, type Snippets, typescript } from './snippets.js';
import { type FormProps, JsonView, TextField, TrialLayout, useTrial } from './trial.js';

const SAMPLE_TEXT = 'Ada Lovelace loved working in London.';
const SAMPLE_FILE_NAME = 'photo.jpg';

interface ChosenImage {
  file: File;
  url: string;
}

export function takesPlainInputs({ inputs, is_decoupled, is_stateful }: ServingStatus): boolean {
  const required = inputs.filter(({ optional }) => !optional);
  return required.length > 0 && required.every(holdsOneElement) && !is_decoupled && !is_stateful;
}

function holdsOneElement({ datatype, shape }: ServingStatus['inputs'][number]): boolean {
  return datatype === 'BYTES' && shape.every((size) => Math.abs(size) === 1);
}

export function InputsForm({ name, version, serving }: FormProps) {
  const trial = useTrial();
  const inputs = serving.inputs.filter(holdsOneElement);
  const isImage = (input: string) => serving.image_inputs.includes(input);
  const [texts, setTexts] = useState<Record<string, string>>(() => {
    const required = inputs.filter((input) => !input.optional && !isImage(input.name));
    return Object.fromEntries(
      required.map(({ name }) => [name, name === 'question' ? 'Where did Ada work?' : SAMPLE_TEXT]),
    );
  });
  const [images, setImages] = useState<Record<string, ChosenImage>>({});
  const [answer, setAnswer] = useState<Answer>();
  const path = `${modelPath(name, version)}/generate`;
  const given = Object.fromEntries(Object.entries(texts).filter(([, text]) => text));
  const run = async (chosen = images) => {
    const missing = inputs.find((input) => isImage(input.name) && !input.optional && !chosen[input.name]);
    if (missing) throw new Error(`Choose a file for '${missing.name}'.`);
    const form = new FormData();
    for (const [input, text] of Object.entries(given)) form.append(input, text);
    for (const [input, { file }] of Object.entries(chosen)) form.append(input, file);
    const [image] = Object.values(chosen);
    const reply = await trial.post<Answer['reply']>(path, image ? form : given);
    setAnswer(reply && { reply, text: given.context ?? Object.values(given)[0] ?? '', image: image?.url });
  };
  const choose = (input: string, file: File) => {
    const chosen = { ...images, [input]: { file, url: URL.createObjectURL(file) } };
    setImages(chosen);
    setAnswer(undefined);
    if (inputs.length === 1) void trial.run(() => run(chosen));
  };
  const files = inputs.flatMap(({ name, optional }) =>
    isImage(name) && (images[name] || !optional) ? [[name, images[name]?.file.name ?? SAMPLE_FILE_NAME] as const] : [],
  );
  return (
    <TrialLayout
      trial={trial}
      onRun={run}
      snippets={describeCall({ name, version, path }, given, files)}
      result={answer && <AnswerView answer={answer} />}
    >
      {inputs.map(({ name, optional }) => {
        const label = optional ? `${name} (optional)` : name;
        return isImage(name) ? (
          <ImageField key={name} label={label} image={images[name]} onChoose={(file) => choose(name, file)} />
        ) : (
          <TextField
            key={name}
            label={label}
            isOptional={optional}
            value={texts[name] ?? ''}
            onChange={(text) => setTexts({ ...texts, [name]: text })}
          />
        );
      })}
    </TrialLayout>
  );
}

function AnswerView({ answer }: { answer: Answer }) {
  const findings = showFindings(answer);
  if (!findings) return <JsonView value={answer.reply} />;
  return (
    <>
      {findings}
      <details>
        <summary>The reply as JSON</summary>
        <JsonView value={answer.reply} />
      </details>
    </>
  );
}

function ImageField({
  label,
  image,
  onChoose,
}: {
  label: string;
  image: ChosenImage | undefined;
  onChoose(file: File): void;
}) {
  useEffect(() => () => URL.revokeObjectURL(image?.url ?? ''), [image]);
  const take = (files: FileList | null | undefined) => files?.[0] && onChoose(files[0]);
  return (
    <label
      class="field"
      onDragOver={(event) => event.preventDefault()}
      onDrop={(event) => {
        event.preventDefault();
        take(event.dataTransfer?.files);
      }}
    >
      {label}
      <span class="drop">
        {image && <img src={image.url} alt="" />}
        <span>{image ? image.file.name : 'Drop an image here, or choose one'}</span>
        <input type="file" accept="image/*" class="unseen" onChange={(event) => take(event.currentTarget.files)} />
      </span>
    </label>
  );
}

function describeCall(
  { name, version, path }: Pick<FormProps, 'name' | 'version'> & { path: string },
  texts: Record<string, string>,
  files: (readonly [input: string, file: string])[],
): Snippets {
  const opened = (open: (file: string) => string) =>
    Object.fromEntries(files.map(([input, file]) => [input, new Code(open(JSON.stringify(file)))]));
  const request = { inputs: { ...texts, ...opened((file) => `await readFile(${file})`) }, version };
  const lines = [
    `const { outputs } = await client.infer(${JSON.stringify(name)}, ${literal(request, 'typescript')});`,
    'console.log(outputs);',
  ];
  if (files.length === 0)
    return { curl: curlJson(path, texts), typescript: typescript(lines), python: pythonPost(path, { json: texts }) };
  // curl would read a comma or a semicolon in a bare file name as its own syntax.
  const curlFile = (file: string) => (/[,;"]/.test(file) ? JSON.stringify(file) : file);
  return {
    curl: curl(
      path,
      ...Object.entries(texts).map(([input, text]) => `--form-string ${shellWord(`${input}=${text}`)}`),
      ...files.map(([input, file]) => `-F ${shellWord(`${input}=@${curlFile(file)}`)}`),
    ),
    typescript: typescript(lines, { imports: ['import { readFile } from "node:fs/promises";'] }),
    python: pythonPost(path, {
      ...(Object.keys(texts).length > 0 && { data: texts }),
      files: opened((file) => `open(${file}, "rb")`),
    }),
  };
}
