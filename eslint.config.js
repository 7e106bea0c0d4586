import js from "@eslint/js";
import globals from "globals";

const parsesHtml = "Users' text must stay text: build elements with el() from app/dom.js.";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: { ...globals.browser, Plotly: "readonly" } },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-var": "error",
      "max-lines": ["error", 350],
      "no-restricted-properties": [
        "error",
        { property: "innerHTML", message: parsesHtml },
        { property: "insertAdjacentHTML", message: parsesHtml },
      ],
    },
  },
];
