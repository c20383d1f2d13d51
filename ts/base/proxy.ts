/** Routes requests through the proxy that the environment names, reading its variables as curl does. */

import { BlockList, isIP } from 'node:net';
import type { Dispatcher } from 'undici';
import { invalid } from './errors.js';

export interface ProxyRouter {
  dispatcher: Dispatcher;
  close(): Promise<unknown>;
}

/** `roots` are the CA certificates to trust in place of Node's, in PEM. */
export function createProxyRouter({ Agent, EnvHttpProxyAgent }: typeof import('undici'), roots?: string): ProxyRouter {
  const tls = roots ? { connect: { ca: roots }, requestTls: { ca: roots } } : {};
  const proxied = new EnvHttpProxyAgent({
    ...tls,
    httpProxy: readProxy('HTTP_PROXY'),
    httpsProxy: readProxy('HTTPS_PROXY'),
  });
  const direct = new Agent(tls);
  // undici matches the names in NO_PROXY, but not its ranges of addresses.
  const ranges = readRanges(process.env.no_proxy ?? process.env.NO_PROXY ?? '');
  const isExempt = (origin: string) => {
    const host = new URL(origin).hostname.replace(/^\[(.*)\]$/, '$1');
    return isIP(host) > 0 && ranges.check(host, familyOf(host));
  };
  return {
    dispatcher: proxied.compose(
      (dispatch) => (request, handler) =>
        isExempt(String(request.origin)) ? direct.dispatch(request, handler) : dispatch(request, handler),
    ),
    close: () => Promise.all([proxied.destroy(), direct.destroy()]),
  };
}

/** The proxy's URL, or an empty text if there is none. */
function readProxy(variable: string): string {
  const value = (process.env[variable.toLowerCase()] || process.env[variable] || '').trim();
  const url = !value || value.includes('://') ? value : `http://${value}`;
  if (!url || (/^(https?|socks5?):\/\//i.test(url) && URL.canParse(url))) return url;
  // The value is not shown, since it may hold a password.
  throw invalid(`${variable} must be HOST:PORT, or a URL such as http://proxy:3128`);
}

function readRanges(noProxy: string): BlockList {
  const ranges = new BlockList();
  for (const entry of noProxy.split(/[,\s]+/)) {
    const [, address = '', bits] = /^(.+)\/(\d+)$/.exec(entry) ?? [];
    if (isIP(address) && Number(bits) <= (isIP(address) === 4 ? 32 : 128))
      ranges.addSubnet(address, Number(bits), familyOf(address));
  }
  return ranges;
}

function familyOf(address: string): 'ipv4' | 'ipv6' {
  return isIP(address) === 4 ? 'ipv4' : 'ipv6';
}
