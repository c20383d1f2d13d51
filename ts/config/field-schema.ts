export interface FieldSchema {
  name: string;
  /** A protobuf scalar type, or a key of `MESSAGES` or `ENUMS`. */
  type: string;
  /** The key's type, if this is a map. */
  key?: string;
  repeated: boolean;
  /** Absent unless written: a message, or a member of a oneof. */
  optional: boolean;
  oneof?: string;
}
