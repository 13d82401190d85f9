/** Bundles the page into midifaithful/web/static. With `--check`, fails if that is outdated. */

import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { build } from "esbuild";

const ROOT = join(import.meta.dirname, "..");
const OUTPUT_DIRECTORY = join(ROOT, "../midifaithful/web/static");

/** Returns the licence text of each package that contributes to `inputPaths`. */
function collectLicences(inputPaths: string[]): string {
  const packagePattern = /^node_modules\/(@[^/]+\/)?[^/]+/;
  const directories = new Set(inputPaths.flatMap((path) => packagePattern.exec(path)?.[0] ?? []));
  const sections = [...directories].sort().map((directory) => {
    const readText = (name: string) => readFileSync(join(ROOT, directory, name), "utf8");
    const { name, version, license } = JSON.parse(readText("package.json"));
    return `${name} ${version} (${license})\n\n${readText("LICENSE").replaceAll("\r", "").trim()}\n`;
  });
  return sections.join(`\n${"=".repeat(80)}\n\n`);
}

const { outputFiles, metafile } = await build({
  absWorkingDir: ROOT,
  entryPoints: [
    { in: "src/index.html", out: "index" },
    { in: "src/icon.svg", out: "icon" },
    { in: "src/main.tsx", out: "app" },
    { in: "src/styles/index.css", out: "app" },
    { in: "src/audio/processor.ts", out: "processor" },
  ],
  outdir: OUTPUT_DIRECTORY,
  assetNames: "[name]",
  loader: { ".html": "copy", ".svg": "copy", ".woff2": "file" },
  format: "esm",
  bundle: true,
  minify: true,
  lineLimit: 400,
  legalComments: "none",
  metafile: true,
  write: false,
});
const files = new Map(outputFiles.map((file) => [basename(file.path), Buffer.from(file.contents)]));
files.set("LICENSES.txt", Buffer.from(collectLicences(Object.keys(metafile.inputs))));

if (process.argv.includes("--check")) {
  const names = new Set([...files.keys(), ...readdirSync(OUTPUT_DIRECTORY)]);
  const outdated = [...names].filter((name) => {
    const path = join(OUTPUT_DIRECTORY, name);
    return !existsSync(path) || !files.get(name)?.equals(readFileSync(path));
  });
  if (outdated.length) {
    console.error(`The bundle is outdated (${outdated.join(", ")}). Run \`make page\`.`);
    process.exit(1);
  }
} else {
  rmSync(OUTPUT_DIRECTORY, { recursive: true, force: true });
  mkdirSync(OUTPUT_DIRECTORY);
  for (const [name, contents] of files) writeFileSync(join(OUTPUT_DIRECTORY, name), contents);
}
