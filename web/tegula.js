// Runs a program that Tegula exported, through WebGPU. tegula.d.ts documents the interface.

const FORMAT = "tegula-web";
const VERSION = 1;
const UNIFORM_ALIGNMENT = 256;
/** The estimated time of one submission. A desktop resets a GPU that one keeps busy for about two seconds. */
const SUBMISSION_MICROSECONDS = 100_000;

const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  float32: Float32Array,
};

export class TegulaError extends Error {
  constructor(code, message) {
    super(message);
    this.name = "TegulaError";
    this.code = code;
  }
}

const roundUp = (n, step) => Math.ceil(n / step) * step;
const sizeOf = (shape) => shape.reduce((size, extent) => size * extent, 1);
const spell = ({ name, dtype, shape }) => `${name}: ${dtype}[${shape.join(", ")}]`;
const describe = ({ name, dtype, shape }) => Object.freeze({ name, dtype, shape: Object.freeze([...shape]) });

export function zeros({ dtype, shape }) {
  return { dtype, shape: [...shape], data: new ARRAYS[dtype](sizeOf(shape)) };
}

// Files

const CRC_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
});

function crc32(bytes) {
  let crc = -1;
  for (let i = 0; i < bytes.length; i++) crc = (crc >>> 8) ^ CRC_TABLE[(crc ^ bytes[i]) & 255];
  return ~crc >>> 0;
}

async function download(url, options) {
  let response;
  try {
    response = await fetch(url, options);
    if (response.ok) return new Uint8Array(await response.arrayBuffer());
  } catch (error) {
    if (options.signal.aborted) throw new TegulaError("cancelled", "loading was cancelled");
    const cause = response ? "the download was cut off" : error.message;
    throw new TegulaError("unavailable", `cannot fetch ${url}: ${cause}`);
  }
  const code = response.status === 404 ? "not_found" : "unavailable";
  throw new TegulaError(code, `cannot fetch ${url}: the server answers ${response.status}`);
}

async function fetchPlan(folder, signal) {
  const url = new URL("plan.json", folder);
  const text = new TextDecoder().decode(await download(url, { signal, cache: "no-cache" }));
  let plan;
  try {
    plan = JSON.parse(text);
  } catch {
    const cause = /^\s*</.test(text) ? "a web page, not the plan of an export" : "cut short or damaged";
    throw new TegulaError("invalid_file", `${url} is ${cause}`);
  }
  if (plan?.format !== FORMAT) throw new TegulaError("invalid_file", `${url} is not the plan of an export`);
  if (plan.version !== VERSION) {
    throw new TegulaError("unsupported", `${url} has version ${plan.version}, and this module reads ${VERSION}`);
  }
  for (const key of ["inputs", "outputs", "buffers", "kernels", "launches", "checks", "report", "files"]) {
    if (!Array.isArray(plan[key])) throw new TegulaError("invalid_file", `${url} has no list of ${key}`);
  }
  return plan;
}

/** The kernels and the weights of a plan, which are fetched by name and checked against it. */
class Files {
  #folder;
  #options;
  #entries;
  #received = 0;
  #total;

  constructor(plan, folder, options) {
    this.#folder = folder;
    this.#options = options;
    this.#entries = new Map(plan.files.map((file) => [file.name, file]));
    const needed = [...plan.kernels.map(({ file }) => file), ...plan.buffers.flatMap(({ files }) => files)];
    this.#total = needed.reduce((total, name) => total + this.size(name), 0);
  }

  size(name) {
    if (!this.#entries.has(name)) throw new TegulaError("invalid_file", `the plan does not list ${name}`);
    return this.#entries.get(name).bytes;
  }

  async fetch(name) {
    const { signal, onProgress } = this.#options;
    const url = new URL(encodeURIComponent(name), this.#folder);
    const bytes = await download(url, { signal });
    if (bytes.length !== this.size(name)) {
      throw new TegulaError("invalid_file", `${url} has ${bytes.length} bytes, not ${this.size(name)}`);
    }
    if (crc32(bytes) !== this.#entries.get(name).crc32) {
      throw new TegulaError("invalid_file", `${url} is damaged: its checksum differs from the plan's`);
    }
    this.#received += bytes.length;
    onProgress?.(this.#received, this.#total);
    return bytes;
  }
}

// Inputs

/** What is wrong with `given` as the input `info`, if anything. */
function findFault({ dtype, shape }, given) {
  const bare = ArrayBuffer.isView(given);
  const data = bare ? given : given?.data;
  const wanted = ARRAYS[dtype].name;
  // The tag also knows the arrays of other frames.
  const kind = ArrayBuffer.isView(data) ? data[Symbol.toStringTag].replace("Clamped", "") : undefined;
  if (kind !== wanted) return kind ? `has type ${kind}, not ${wanted}` : `does not have type ${wanted}`;
  if (!bare && (given.dtype ?? dtype) !== dtype) return `has dtype ${given.dtype}`;
  if (!bare && !Array.isArray(given.shape)) return "has no shape";
  if (!bare && given.shape.join() !== shape.join()) return `has shape [${given.shape.join(", ")}]`;
  if (data.length !== sizeOf(shape)) return `has ${data.length} elements, not ${sizeOf(shape)}`;
}

/** The bytes of each input, in whole words. */
function inputBytes(infos, inputs) {
  const reject = (fault) => {
    throw new TegulaError("invalid_argument", `${fault}; the model takes ${infos.map(spell).join(", ") || "none"}`);
  };
  if (typeof inputs !== "object" || inputs === null || Symbol.iterator in inputs) {
    reject("the inputs must be an object with a property for each");
  }
  for (const name of Object.keys(inputs)) {
    if (!infos.some((info) => info.name === name)) reject(`there is no input '${name}'`);
  }
  return infos.map((info) => {
    const given = inputs[info.name];
    const fault = Object.hasOwn(inputs, info.name) ? findFault(info, given) : "is missing";
    if (fault) reject(`the input '${info.name}' ${fault}`);
    const data = ArrayBuffer.isView(given) ? given : given.data;
    let bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    if (info.dtype === "bool") bytes = bytes.map((byte) => (byte ? 1 : 0));
    if (bytes.length % 4 === 0) return bytes;
    const padded = new Uint8Array(roundUp(bytes.length, 4));
    padded.set(bytes);
    return padded;
  });
}

// The device

async function requestDevice() {
  if (!globalThis.navigator?.gpu) {
    const cause = globalThis.isSecureContext ? "this browser has none" : "it needs HTTPS or localhost";
    throw new TegulaError("unavailable", `WebGPU is not available: ${cause}`);
  }
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new TegulaError("unavailable", "WebGPU is not available: the browser finds no adapter");
  return adapter.requestDevice().catch((error) => {
    throw new TegulaError("unavailable", `WebGPU is not available: ${error.message}`);
  });
}

/** Calls `work` at once, and rejects if WebGPU refuses any of it, which it would otherwise only log. */
async function guarded(device, action, work) {
  const filters = ["validation", "internal", "out-of-memory"];
  for (const filter of filters) device.pushErrorScope(filter);
  let result;
  let scopes;
  try {
    result = work();
  } finally {
    scopes = filters.map(() => device.popErrorScope());
  }
  const [memory, ...others] = await Promise.all(scopes);
  const error = memory ?? others.find(Boolean);
  if (error) throw new TegulaError(memory ? "out_of_memory" : "internal", `cannot ${action}: ${error.message}`);
  return result;
}

async function compile(device, { name, bindings }, code) {
  const action = `compile the kernel '${name}'`;
  const module = await guarded(device, action, () => device.createShaderModule({ code }));
  const entries = ["uniform", ...bindings].map((type, binding) => ({
    binding,
    visibility: GPUShaderStage.COMPUTE,
    buffer: { type },
  }));
  const layout = device.createBindGroupLayout({ entries });
  const descriptor = {
    layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
    compute: { module, entryPoint: "main" },
  };
  const pipeline = await device.createComputePipelineAsync(descriptor).catch((error) => {
    throw new TegulaError("internal", `cannot ${action}: ${error.message}`);
  });
  return { pipeline, layout };
}

class Model {
  #plan;
  #device;
  #ownsDevice;
  #buffers = [];
  #submissions = [];
  #destroyed = false;

  constructor(plan, device, ownsDevice) {
    this.#plan = plan;
    this.#device = device;
    this.#ownsDevice = ownsDevice;
    this.inputs = Object.freeze(plan.inputs.map(describe));
    this.outputs = Object.freeze(plan.outputs.map(describe));
  }

  static async create(plan, files, device) {
    const model = new Model(plan, device ?? (await requestDevice()), !device);
    try {
      await model.#prepare(files);
    } catch (error) {
      model.destroy();
      throw error;
    }
    return model;
  }

  async #prepare(files) {
    const device = this.#device;
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    await guarded(device, "allocate memory", () => {
      this.#buffers = this.#plan.buffers.map(({ bytes }) => device.createBuffer({ size: bytes, usage }));
    });
    const compiling = this.#plan.kernels.map(async (kernel) =>
      compile(device, kernel, new TextDecoder().decode(await files.fetch(kernel.file))),
    );
    const uploading = this.#plan.buffers.flatMap((buffer, number) => {
      let end = 0;
      return buffer.files.map(async (name) => {
        const offset = end;
        end += files.size(name);
        const bytes = await files.fetch(name);
        await guarded(device, `upload ${name}`, () => device.queue.writeBuffer(this.#buffers[number], offset, bytes));
      });
    });
    const [kernels] = await Promise.all([Promise.all(compiling), ...uploading]);
    await guarded(device, "bind the kernels' arguments", () => this.#bind(kernels));
  }

  #bind(kernels) {
    const device = this.#device;
    const { launches } = this.#plan;
    const room = ({ uniforms }) => roundUp(4 * uniforms.length, UNIFORM_ALIGNMENT);
    const words = new Uint32Array(launches.reduce((total, launch) => total + room(launch), 0) / 4);
    const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
    const uniforms = device.createBuffer({ size: words.byteLength, usage });
    this.#buffers.push(uniforms);

    let offset = 0;
    let time = Infinity;
    for (const launch of launches) {
      const resources = [
        { buffer: uniforms, offset, size: room(launch) },
        ...launch.bindings.map(([number, offset, size]) => ({ buffer: this.#buffers[number], offset, size })),
      ];
      const { pipeline, layout } = kernels[launch.kernel];
      const entries = resources.map((resource, binding) => ({ binding, resource }));
      const group = device.createBindGroup({ layout, entries });
      // A launch without an estimate may be of any length.
      const { microseconds = Infinity } = launch;
      time += microseconds;
      if (time > SUBMISSION_MICROSECONDS) {
        this.#submissions.push([]);
        time = microseconds;
      }
      this.#submissions.at(-1).push({ pipeline, group, workgroups: launch.workgroups });
      words.set(launch.uniforms, offset / 4);
      offset += room(launch);
    }
    device.queue.writeBuffer(uniforms, 0, words);
  }

  async run(inputs = {}) {
    if (this.#destroyed) throw new TegulaError("invalid_argument", "the model has been destroyed");
    const { outputs, report, checks } = this.#plan;
    const bytes = inputBytes(this.inputs, inputs);
    const ranges = [report, ...outputs.map(({ range }) => range)];
    // All of a run is enqueued at once, with copies of its own, so runs that overlap never see each other.
    const copies = [];
    try {
      const enqueued = guarded(this.#device, "run the model", () => {
        this.#enqueue(bytes);
        this.#copyOut(ranges, copies);
      });
      const [, ...contents] = await Promise.allSettled([enqueued, ...copies.map((copy) => this.#read(copy))]);
      await enqueued;
      const [status, ...results] = contents.map(({ value, reason }) => {
        if (reason) throw reason;
        return value;
      });
      throwIfReported(new DataView(status), checks);
      return Object.fromEntries(
        outputs.map(({ name, dtype, shape }, i) => {
          const data = new ARRAYS[dtype](results[i], 0, sizeOf(shape));
          return [name, { dtype, shape: [...shape], data }];
        }),
      );
    } catch (error) {
      throw this.#destroyed ? new TegulaError("cancelled", "the model was destroyed during the run") : error;
    } finally {
      for (const copy of copies) copy.destroy();
    }
  }

  #submit(encode) {
    const encoder = this.#device.createCommandEncoder();
    encode(encoder);
    this.#device.queue.submit([encoder.finish()]);
  }

  #enqueue(bytes) {
    const write = ([number, offset], data) => this.#device.queue.writeBuffer(this.#buffers[number], offset, data);
    const { inputs, report } = this.#plan;
    write(report, new Uint8Array(report[2]));
    for (const [i, { range }] of inputs.entries()) write(range, bytes[i]);
    for (const dispatches of this.#submissions) {
      this.#submit((encoder) => {
        const pass = encoder.beginComputePass();
        for (const { pipeline, group, workgroups } of dispatches) {
          pass.setPipeline(pipeline);
          pass.setBindGroup(0, group);
          pass.dispatchWorkgroups(...workgroups);
        }
        pass.end();
      });
    }
  }

  /** Adds a buffer to `copies` for each of `ranges`, from which the host can read it. */
  #copyOut(ranges, copies) {
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    this.#submit((encoder) => {
      for (const [number, offset, bytes] of ranges) {
        const copy = this.#device.createBuffer({ size: roundUp(bytes, 4), usage });
        copies.push(copy);
        encoder.copyBufferToBuffer(this.#buffers[number], offset, copy, 0, copy.size);
      }
    });
  }

  async #read(copy) {
    await copy.mapAsync(GPUMapMode.READ).catch((error) => {
      throw new TegulaError("device_lost", `the device was lost, so load the model again: ${error.message}`);
    });
    return copy.getMappedRange().slice(0);
  }

  destroy() {
    this.#destroyed = true;
    for (const buffer of this.#buffers) buffer.destroy();
    if (this.#ownsDevice) this.#device.destroy();
  }
}

/** The first check that fails leaves its code, and two int64 values for the places in its message. */
function throwIfReported(report, checks) {
  const code = report.getUint32(0, true);
  if (code === 0) return;
  const values = [report.getBigInt64(4, true), report.getBigInt64(12, true)];
  const message = checks[code - 1].replaceAll("{}", (hole) => values.shift() ?? hole);
  throw new TegulaError("out_of_range", message);
}

export async function load({ url = new URL(".", import.meta.url), device, signal, onProgress } = {}) {
  const folder = new URL(url, globalThis.document?.baseURI ?? globalThis.location?.href);
  if (!folder.pathname.endsWith("/")) folder.pathname += "/";
  // The first failure stops the other downloads.
  const failed = new AbortController();
  const stop = AbortSignal.any(signal ? [signal, failed.signal] : [failed.signal]);
  try {
    const plan = await fetchPlan(folder, stop);
    const model = await Model.create(plan, new Files(plan, folder, { signal: stop, onProgress }), device);
    if (!stop.aborted) return model;
    model.destroy();
    throw new TegulaError("cancelled", "loading was cancelled");
  } finally {
    failed.abort();
  }
}
