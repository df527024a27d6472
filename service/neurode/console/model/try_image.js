// The Try it tab for image models. Handwriting models also show their preprocessing stages.

import { h } from "../lib/dom.js";
import { formatCount, formatProbability } from "../lib/format.js";
import { createLiveSlot, renderDropZone, renderFields } from "../lib/forms.js";
import { renderCard, renderEmptyState, renderTile } from "../lib/widgets.js";
import { createRowInputs } from "./inputs.js";
import { renderPrediction, renderVersionNote } from "./prediction.js";
import { fetchTypicalRow, requestPredictions } from "./queries.js";

const MAX_WORDS = 40;
const STAGES = {
  binary: "Ink told from paper",
  words: "Words found",
  slope: "Levelled",
  slant: "Stood upright",
  size: "Sized",
  cuts: "Cut into letters",
};

export async function renderImageForm(model) {
  const { features, task } = model.schema;
  const isTranscription = task === "transcription";
  const otherFeatures = features.filter(({ type }) => type !== "image");
  const typicalRow = otherFeatures.length ? await fetchTypicalRow(model) : {};
  const { fields, readRow } = createRowInputs(otherFeatures, typicalRow);
  const lexicon = h("input", { placeholder: "Any word" });
  const result = createLiveSlot();
  let selectedFile;

  async function runPrediction() {
    const encodedImage = await encodeBase64(selectedFile);
    const values = readRow();
    const row = { ...values, [features.find(({ type }) => type === "image").name]: encodedImage };
    const words = lexicon.value.split(",").flatMap((word) => word.trim() || []);
    const options = isTranscription && { stages: true, lexicon: words.length ? words : undefined };
    const response = await requestPredictions(model, { rows: [row], ...options });
    const [prediction] = response.predictions;
    const content = isTranscription
      ? renderTranscription(prediction, encodedImage)
      : [renderImage("As sent", encodedImage), renderPrediction(model, prediction, values)];
    return renderCard("The answer", null, content, renderVersionNote(response));
  }

  function selectFile(file) {
    selectedFile = file;
    result.show(runPrediction());
  }

  const lexiconHint = "Optional, with commas between them. A short list helps a lot.";
  if (isTranscription) fields.push(["Only these words", lexicon, lexiconHint]);
  const prompt = "Drop an image here, or choose one";
  const card = renderCard(
    "An image",
    isTranscription && "A word, a line or a whole page of writing.",
    renderDropZone(prompt, "Such as a PNG or JPEG", selectFile, "image/*"),
    renderFields(fields, "wide", { onchange: () => selectedFile && selectFile(selectedFile) }),
  );
  return [card, result];
}

function renderTranscription({ text, confidence, stages, words }, encodedImage) {
  const renderStages = (images) =>
    Object.entries(images).map(([stage, png]) => renderImage(STAGES[stage] ?? stage, png));
  const renderWord = (word) =>
    renderTile(
      word.text,
      h("small", `${formatProbability(word.confidence)} sure`),
      h("div.stages.small", renderStages(word.stages)),
    );
  const verdict = h(
    "div",
    h("strong.lines", text),
    h("span", `${formatProbability(confidence)} sure`),
  );
  return [
    text ? h("div.verdict", verdict) : renderEmptyState("No writing was found."),
    h("h3", "How it was read"),
    h("div.stages", renderImage("As sent", encodedImage), renderStages(stages)),
    h("div.tiles", words.slice(0, MAX_WORDS).map(renderWord)),
    words.length > MAX_WORDS &&
      h("small", `The first ${MAX_WORDS} of ${formatCount(words.length, "word")}.`),
  ];
}

// Browsers detect the image format from its content, so image/png also works for a JPEG.
function renderImage(caption, encoded) {
  const image = h("img", { src: `data:image/png;base64,${encoded}`, alt: "" });
  return h("figure", image, h("figcaption", caption));
}

function encodeBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",").at(-1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}
