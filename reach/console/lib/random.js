// Random ids. `crypto.randomUUID` is missing where the console is served over plain HTTP from another host.

export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
