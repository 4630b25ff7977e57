import js from "@eslint/js";
import globals from "globals";

// Paths are relative to the repository's root, where make runs ESLint.
export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { files: ["examples/**"], languageOptions: { globals: globals.node } },
  { files: ["internal/**"], languageOptions: { globals: globals.browser } },
];
