// The model list, and the download of the selected model.

import {
  checkModule,
  deleteCachedAssets,
  downloadIndex,
  enableOfflineUse,
  loadAsset,
} from "./assets.js";
import { formatMegabytes, getElement, setText } from "./dom.js";
import { WorkerClient } from "./worker-client.js";

const STORAGE_KEY = "edgeser-model";

export class ModelPicker {
  /** The selected entry of models/index.json, with its `colours` as a Map. */
  entry;
  /** {worker, colours} once the selected model has loaded. */
  model;
  #select = getElement("model");
  #index;
  #abortController;
  #callbacks;

  constructor(callbacks) {
    this.#callbacks = callbacks;
    this.#select.onchange = () => {
      accessStorage(() => localStorage.setItem(STORAGE_KEY, this.#select.value));
      this.loadSelectedModel();
    };
  }

  /** Load the selected model, cancelling any load in progress. */
  async loadSelectedModel() {
    this.#abortController?.abort();
    const { signal } = (this.#abortController = new AbortController());
    const previousModel = this.model;
    this.model = undefined;
    this.#callbacks.onLoadStart();
    previousModel?.worker.close();
    getElement("offline").hidden = true;
    showProgress("Loading");
    try {
      this.#index ??= await this.#loadIndex(signal);
      const entry = this.#index.models[this.#select.selectedIndex];
      this.entry = { ...entry, colours: new Map(entry.colours) };
      setText("model-description", entry.description);
      this.#callbacks.onChange();
      this.model = await this.#loadModel(this.entry, signal);
      this.#callbacks.onLoad(this.model);
    } catch (error) {
      if (signal.aborted) return;
      this.#index = undefined; // The site may have been replaced since the index was read.
      this.#callbacks.onError(error);
    }
    getElement("loading").hidden = true;
  }

  async #loadIndex(signal) {
    const index = await downloadIndex(signal);
    signal.throwIfAborted();
    const name = this.#select.value || accessStorage(() => localStorage.getItem(STORAGE_KEY));
    const options = index.models.map((entry) => {
      const size = formatMegabytes(sumSizes(listAssets(index, entry)));
      return new Option(`${entry.name} · ${size}`, entry.name, false, entry.name === name);
    });
    this.#select.replaceChildren(...options);
    return index;
  }

  async #loadModel(entry, signal) {
    const assets = listAssets(this.#index, entry);
    const modules = ["worker.js", ...(entry.isCompiled ? [] : [this.#index.onnxruntime.module])];
    await Promise.all(modules.map((url) => checkModule(url, signal)));
    const files = [];
    for (const asset of assets) {
      const previousSize = sumSizes(assets.slice(0, files.length));
      const onProgress = (size) =>
        showProgress(`Downloading ${entry.name}`, previousSize + size, sumSizes(assets));
      files.push(await loadAsset(asset, { signal, onProgress }));
      signal.throwIfAborted();
    }
    showProgress(`Starting ${entry.name}`);
    const worker = new WorkerClient();
    try {
      await worker.sendRequest("load", { modelBytes: files[0], onnxruntimeWasm: files[1] });
      signal.throwIfAborted();
    } catch (error) {
      worker.close();
      if (!signal.aborted) await deleteCachedAssets(assets); // They may be corrupt.
      throw error;
    }
    enableOfflineUse(assets).then((isEnabled) => {
      if (!signal.aborted) getElement("offline").hidden = !isEnabled;
    });
    return { worker, colours: entry.colours };
  }
}

const listAssets = (index, entry) => (entry.isCompiled ? [entry] : [entry, index.onnxruntime.wasm]);

const sumSizes = (assets) => assets.reduce((sum, { size }) => sum + size, 0);

/** Without `totalSize`, the progress bar is indeterminate. */
function showProgress(title, size, totalSize) {
  getElement("loading").hidden = false;
  setText("loading-title", title);
  const sizes = totalSize ? [size, totalSize].map(formatMegabytes) : [];
  setText("loading-size", sizes.join(" of "));
  if (totalSize) getElement("progress").value = size / totalSize;
  else getElement("progress").removeAttribute("value");
}

/** localStorage throws where the user blocks site data. The selection then lasts until a reload. */
function accessStorage(operation) {
  try {
    return operation();
  } catch {
    return undefined;
  }
}
