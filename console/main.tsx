import { render } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import { Header } from './components/header.js';
import { ModelPage } from './pages/model/page.js';
import { OverviewPage } from './pages/overview.js';
import { RequestsPage } from './pages/requests.js';
import { offlineSince } from './poll.js';
import { route } from './route.js';
import { useStore } from './store.js';

function Console() {
  const current = useStore(route);
  const goneAt = useStore(offlineSince);
  const main = useRef<HTMLElement>(null);
  const title = current.page === 'model' ? current.name : current.page === 'requests' ? 'Requests' : 'Overview';
  useEffect(() => {
    const isFirstPage = document.title === 'Nereid';
    document.title = `${title} · Nereid`;
    if (isFirstPage) return;
    // The link that had the focus has gone with its page.
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [title]);
  return (
    <>
      <Header page={current.page} />
      <div role="status" class="offline-slot">
        {goneAt !== undefined && (
          <p class="offline">
            <strong>The server is not answering.</strong> The figures are from{' '}
            {new Date(goneAt).toLocaleTimeString([], { hourCycle: 'h23' })}, and the console goes on trying.
          </p>
        )}
      </div>
      <main ref={main} class={goneAt === undefined ? undefined : 'stale'} tabIndex={-1}>
        {current.page === 'model' && <ModelPage key={current.name} name={current.name} tab={current.tab} />}
        {current.page === 'overview' && <OverviewPage />}
        {current.page === 'requests' && <RequestsPage />}
      </main>
    </>
  );
}

document.body.replaceChildren();
render(<Console />, document.body);
