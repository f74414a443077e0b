// Stores a memory, captures a conversation, and reads them back in three ways.
import createClient from "openapi-fetch";
import type { paths } from "./api.js";

const api = createClient<paths>({
  baseUrl: process.env.RLM_MEMORY_URL ?? "http://127.0.0.1:8765",
  headers: { Authorization: `Bearer ${process.env.RLM_MEMORY_TOKEN}` },
});

/** Every failure has one shape, with a `code` for programs and a `message` for people. */
async function data<T>(
  request: Promise<{ data?: T; error?: { error: { code: string; message: string } } }>,
): Promise<T> {
  const { data, error } = await request;
  if (data === undefined) throw new Error(`${error?.error.code}: ${error?.error.message}`);
  return data;
}

// A retry with the same key is applied once.
const memory = await data(
  api.POST("/v1/memories", {
    params: { header: { "Idempotency-Key": crypto.randomUUID() } },
    body: { content: "Ada prefers window seats", type: "preference" },
  }),
);
console.log(`stored a ${memory.type}`);

// After each turn of your agent, send its messages. Each is stored once.
const messages = [
  { role: "user", content: "The ferry to Bergen leaves at 07:40." },
  { role: "assistant", content: "Noted." },
];
await data(api.POST("/v1/capture", { body: { session_id: "monday", messages } }));

// Before each turn, ask what the model should be reminded of.
const question = "When does the ferry to Bergen leave?";
const recalled = await data(
  api.POST("/v1/inject", { body: { session_id: crypto.randomUUID(), text: question } }),
);
console.log(recalled.text);

const { hits } = await data(api.POST("/v1/search", { body: { query: "seats", top_k: 1 } }));
console.log(`found: ${hits[0]?.content}`);

const code = "memories.groupby('type').size().to_dict()";
const cell = await data(api.POST("/v1/run", { body: { code } }));
console.log(cell.ok ? `counted: ${cell.text}` : cell.error);
