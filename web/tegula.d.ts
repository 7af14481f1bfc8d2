declare global {
  // Empty unless a project has WebGPU's own types, which then fill it.
  interface GPUDevice {}
}

/** The array that holds each dtype's elements. A function's float16, bfloat16 and FP8 cross as float32. */
export interface Arrays {
  bool: Uint8Array;
  int8: Int8Array;
  int16: Int16Array;
  int32: Int32Array;
  int64: BigInt64Array;
  uint8: Uint8Array | Uint8ClampedArray;
  uint16: Uint16Array;
  uint32: Uint32Array;
  uint64: BigUint64Array;
  float32: Float32Array;
}
export type Dtype = keyof Arrays;

export interface TensorInfo {
  readonly name: string;
  readonly dtype: Dtype;
  readonly shape: readonly number[];
}

/** Elements are in row-major order. */
export type Tensor = { [D in Dtype]: { dtype: D; shape: number[]; data: Arrays[D] } }[Dtype];

/** A bare array is taken to have the right shape if it has the right length. */
export type Input = Arrays[Dtype] | { data: Arrays[Dtype]; shape: readonly number[]; dtype?: Dtype };

export type ErrorCode =
  | "invalid_argument"
  | "out_of_range"
  | "unsupported"
  | "unavailable"
  | "not_found"
  | "invalid_file"
  | "out_of_memory"
  | "device_lost"
  | "cancelled"
  | "internal";

/** What `load` and `run` reject with. */
export class TegulaError extends Error {
  constructor(code: ErrorCode, message: string);
  readonly code: ErrorCode;
}

export interface Model {
  readonly inputs: readonly TensorInfo[];
  readonly outputs: readonly TensorInfo[];
  /** Copies the inputs before it returns. Calls may overlap, and one that fails leaves the model working. */
  run(inputs: Readonly<Record<string, Input>>): Promise<Record<string, Tensor>>;
  /** Frees the GPU's memory, and the device unless it was passed to `load`. */
  destroy(): void;
}

export interface LoadOptions {
  /** The exported folder. By default the one that this module is in. */
  url?: string | URL;
  /** By default a new one, with the default limits and no feature. */
  device?: GPUDevice;
  signal?: AbortSignal;
  /** Called after each file, with bytes. */
  onProgress?: (received: number, total: number) => void;
}

/** Fetches an export, checks its files, and compiles its kernels. */
export function load(options?: LoadOptions): Promise<Model>;

/** An array of zeros for an input. */
export function zeros(info: TensorInfo): Tensor;
