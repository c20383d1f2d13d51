/** One field of a message in `model_config.proto`. */
export interface FieldSchema {
  name: string;
  /** The field's type: a protobuf scalar type, or a key of `MESSAGES` or `ENUMS`. */
  type: string;
  /** The type of a map field's keys. Unset for other fields. */
  key?: string;
  repeated: boolean;
  /** Whether the field has no default value, as is the case for messages and for members of a oneof. */
  optional: boolean;
  oneof?: string;
}
