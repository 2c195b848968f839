// Pi's RpcClient runs `node <cliPath> --mode rpc ...`. As that cliPath, this runs coordinator instead.
import { spawn } from "node:child_process";

const host = spawn("coordinator", process.argv.slice(2), { stdio: "inherit" });
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => host.kill(signal));
host.on("exit", (code) => process.exit(code ?? 1));
