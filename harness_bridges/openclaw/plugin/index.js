// Joins OpenClaw's tools and hooks to rlm-memory. All that can be decided in Python is.
import { Link } from "./link.js";

// Below OpenClaw's own limits of 15 and 30 seconds.
const RECALL_MS = 10_000;
const CAPTURE_MS = 25_000;
const RECALLED_CHARS = 10_000;
const MOST_SESSIONS = 500;

// OpenClaw may load a plugin several times in one process, and those copies must share one child.
const shared = (globalThis[Symbol.for("rlm-memory")] ??= new Map());

function stateFor(config, warn) {
  const flags = config.readOnly ? ["--read-only"] : [];
  const command = [...(config.command ?? ["rlm-memory"]), "hook", "openclaw", ...flags];
  const key = JSON.stringify(command);
  if (!shared.has(key)) shared.set(key, { link: new Link(command, warn), sessions: new Map() });
  return shared.get(key);
}

function registerTools(api, link, { tools }, scopeOf) {
  for (const { name, description, parameters } of tools) {
    const tool = (where) => ({
      name,
      label: name,
      description,
      parameters,
      catalogMode: "direct-only",
      async execute(_callId, args, signal) {
        const request = { event: "tool", name, arguments: args, ...where };
        const { text, ok } = await link.request(request, signal);
        return { content: [{ type: "text", text }], details: { status: ok ? "ok" : "error" } };
      },
    });
    api.registerTool((ctx) => (scopeOf({}, ctx) ? tool(scopeOf({}, ctx)) : null), { name });
  }
}

function registerHooks(api, { link, sessions }, { instructions }, scopeOf, warn) {
  const on = (hook, limit, handler) =>
    api.on(hook, async (event, ctx) => {
      try {
        const where = scopeOf(event, ctx);
        if (!where) return undefined;
        const session = touch(sessions, where.session);
        // Some hooks are not told the workspace.
        where.folder = session.folder = where.folder ?? session.folder;
        const signal = AbortSignal.timeout(limit);
        const send = (name, fields) => link.request({ event: name, ...where, ...fields }, signal);
        return await handler(send, session, event);
      } catch (error) {
        warn(`${hook} failed: ${error.message}`);
        return undefined;
      }
    });

  on("before_prompt_build", RECALL_MS, async (send, session, { prompt }) => {
    // The system prompt is built anew for each turn, so all that still applies goes in again.
    if (!session.recalled || session.recalled.join("").length > RECALLED_CHARS / 2) {
      session.recalled = [await send(session.reset ? "session_start" : "recall_again")];
      session.reset = false;
    }
    session.recalled.push(await send("prompt", { prompt }));
    return { appendSystemContext: [instructions, ...session.recalled].filter(Boolean).join("\n\n") };
  });
  on("agent_end", CAPTURE_MS, async (send, _, { messages }) => {
    await send("turn_end", { messages });
  });
  on("before_compaction", CAPTURE_MS, async (send, _, { messages }) => {
    await send("before_compaction", { messages });
  });
  on("after_compaction", CAPTURE_MS, async (send, session) => {
    session.recalled = [await send("after_compaction")];
  });
  on("before_reset", CAPTURE_MS, async (send, session, { messages }) => {
    // A reset keeps the session's id.
    Object.assign(session, { recalled: undefined, reset: true });
    await send("session_end", { messages });
  });
  on("session_end", CAPTURE_MS, async (send) => {
    await send("session_end");
  });
}

/** A session's notes. Those of the longest unused are dropped. */
function touch(sessions, id) {
  const session = sessions.get(id) ?? {};
  sessions.delete(id);
  sessions.set(id, session);
  if (sessions.size > MOST_SESSIONS) sessions.delete(sessions.keys().next().value);
  return session;
}

export default {
  id: "rlm-memory",
  name: "rlm-memory",
  register(api) {
    const config = api.pluginConfig ?? {};
    const warn = (line) => api.logger.warn(`rlm-memory: ${line}`);
    const state = stateFor(config, warn);
    const scopeOf = (event, ctx = {}) => {
      const key = ctx.sessionKey ?? event.sessionKey ?? "";
      if (!config.groups && /:(group|channel):/.test(key)) return undefined;
      return { session: event.sessionId ?? ctx.sessionId ?? key, folder: ctx.workspaceDir };
    };
    const description = state.link.describe();
    registerTools(api, state.link, description, scopeOf);
    registerHooks(api, state, description, scopeOf, warn);
    api.on("gateway_start", () => void state.link.start());
  },
};
