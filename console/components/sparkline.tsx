const WIDTH = 88;
const HEIGHT = 22;

export function Sparkline({ values }: { values: readonly number[] }) {
  const most = Math.max(1, ...values);
  const points = values
    .map((value, at) => [(at * WIDTH) / (values.length - 1), HEIGHT - 1 - (value / most) * (HEIGHT - 3)])
    .join(' ');
  return (
    <svg class={values.some(Boolean) ? 'sparkline' : 'sparkline idle'} width={WIDTH} height={HEIGHT} aria-hidden="true">
      <polygon points={`0,${HEIGHT} ${points} ${WIDTH},${HEIGHT}`} />
      <polyline points={points} />
    </svg>
  );
}
