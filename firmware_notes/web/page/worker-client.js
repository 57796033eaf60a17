// A promise interface to worker.js. Each model has its own worker, whose exit frees its memory.

export class WorkerClient {
  #worker = new Worker("worker.js", { type: "module" });
  #pendingRequests = []; // The worker responds in request order.
  #isClosing = false;
  #error;

  constructor() {
    this.#worker.onmessage = ({ data: { value, error } }) => {
      const { resolve, reject } = this.#pendingRequests.shift();
      error === undefined ? resolve(value) : reject(new Error(error));
      if (this.#isClosing) this.close();
    };
    this.#worker.onerror = ({ message }) => {
      this.#error = new Error(`worker.js did not run (${message ?? "it failed to load"}).`);
      this.#pendingRequests.splice(0).forEach(({ reject }) => reject(this.#error));
    };
  }

  sendRequest(action, argument) {
    if (this.#error) return Promise.reject(this.#error);
    this.#worker.postMessage([action, argument]);
    return new Promise((resolve, reject) => this.#pendingRequests.push({ resolve, reject }));
  }

  /** Terminate the worker after its pending responses. */
  close() {
    this.#isClosing = true;
    if (!this.#pendingRequests.length) this.#worker.terminate();
  }
}
