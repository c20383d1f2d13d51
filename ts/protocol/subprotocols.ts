/** A browser can send no header on a WebSocket, so it offers this subprotocol, followed by its key in base64url. */
export const KEY_PROTOCOL = 'nereid.key.';

/** It offers this one too, since the server must choose one, and never echoes a key. */
export const PLAIN_PROTOCOL = 'nereid';
