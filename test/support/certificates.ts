import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { folder } from './repository.js';

/** The paths of an authority, and of a certificate from it for `localhost` that either side may use. */
export function certificates() {
  const cwd = folder();
  const make = (name: string, ...more: string[]) => {
    const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', `${name}.key`];
    const args = ['req', '-x509', ...key, '-out', `${name}.crt`, '-subj', `/CN=${name}`, ...more];
    execFileSync('openssl', args, { cwd, stdio: 'pipe' });
  };
  make('ca');
  const extensions = ['-addext', 'subjectAltName=DNS:localhost,IP:127.0.0.1', '-addext', 'basicConstraints=CA:FALSE'];
  make('localhost', '-CA', 'ca.crt', '-CAkey', 'ca.key', ...extensions);
  const [ca, key, cert] = ['ca.crt', 'localhost.key', 'localhost.crt'].map((name) => join(cwd, name));
  return { ca, key, cert };
}
