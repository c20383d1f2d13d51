// The start of the generated native/binding.d.ts: the Rust types that napi-rs cannot declare by itself.

declare const delivers: unique symbol;

/** Identifies a call that will end with a `T` or a failure, and may stream `Part`s before that. */
export type AsyncCallTicket<T, Part = undefined> = number & { readonly [delivers]: { result: T; part: Part } };

/** Bytes that were copied into a buffer of their own. */
export type BytesCopiedToJs = ArrayBuffer;
