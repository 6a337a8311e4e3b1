// Runs a model on onnxruntime-web's WebAssembly build: MODEL, then a JSON file of its input. Prints its first output.
const fs = require("fs");
const ort = require("onnxruntime-web");

async function main(model, input) {
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(fs.readFileSync(model), { executionProviders: ["wasm"] });
  const { values, shape } = JSON.parse(fs.readFileSync(input));
  const outputs = await session.run({ [session.inputNames[0]]: new ort.Tensor("float32", values, shape) });
  console.log(JSON.stringify(Array.from(outputs[session.outputNames[0]].data)));
}

main(...process.argv.slice(2));
