// Writes the site's scripts, for site_builder.py: node bundle.js DIRECTORY ONNXRUNTIME_MODULE
// The directory must already hold the page's other files, which the service worker will list.

import { createHash } from "node:crypto";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const [outputDirectory, onnxruntimeModule] = process.argv.slice(2);

/** Bundle `input`. An import whose path matches a key of `externals` becomes its value. */
function bundleScript(input, output, { externals = {}, ...options } = {}) {
  const setup = ({ onResolve }) =>
    onResolve({ filter: /./ }, ({ path }) =>
      path in externals ? { path: externals[path], external: true } : undefined,
    );
  return build({
    absWorkingDir: fileURLToPath(new URL(".", import.meta.url)),
    entryPoints: [input],
    outfile: join(outputDirectory, output),
    bundle: true,
    format: "esm",
    plugins: [{ name: "externals", setup }],
    ...options,
  });
}

const externals = { "onnxruntime-web/wasm": `./${onnxruntimeModule}` };

// A classic script also runs from a file: URL, where it can say why the page cannot work.
await bundleScript("page/app.js", "app.js", { format: "iife" });
await bundleScript("page/worker.js", "worker.js", { externals });
await bundleScript("page/capture.js", "capture.js");

const pageFiles = readdirSync(outputDirectory, { withFileTypes: true })
  .filter((entry) => entry.isFile())
  .map(({ name }) => name)
  .concat("models/index.json", onnxruntimeModule);
const hash = createHash("sha256");
pageFiles.forEach((path) => hash.update(readFileSync(join(outputDirectory, path))));
await bundleScript("page/service-worker.js", "service-worker.js", {
  format: "iife",
  define: { PAGE_FILES: JSON.stringify(pageFiles), PAGE_DIGEST: `"${hash.digest("hex")}"` },
});

// The library, for pages without a bundler. The page itself does not load these.
for (const name of ["metadata.js", "resampler.js"]) {
  await bundleScript(`src/${name}`, name);
  externals[`./${name}`] = `./${name}`;
}
await bundleScript("src/index.js", "recognizer.js", { externals });
