// Requests to the server, whose failures are sentences.

export const GONE = "rankscope ui does not answer. Start it again, and open the address that it prints.";

export async function ask(url, fields) {
  const options = fields ? { method: "POST", body: new URLSearchParams(fields) } : {};
  const response = await fetch(url, options).catch(() => Promise.reject(new Error(GONE)));
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
