/** The WebSocket subprotocol that carries an API key, which follows it in base64url. Browsers cannot send headers. */
export const KEY_PROTOCOL = 'nereid.key.';

/**
 * The subprotocol that a browser offers besides `KEY_PROTOCOL`, since the server must pick one and never echoes a key.
 */
export const PLAIN_PROTOCOL = 'nereid';
