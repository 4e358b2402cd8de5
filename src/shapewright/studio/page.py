"""The studio's Gradio page, served on the loopback interface."""

import re
from collections.abc import Callable
from typing import Any, Literal

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from shapewright.config.choices import Format
from shapewright.errors import ShapewrightError
from shapewright.generation.inputs import EditingRequest
from shapewright.geometry.regions import HALF_SPACE_NORMALS
from shapewright.studio.backend import StudioBackend, StudioResult

Values = dict[Any, Any]  # by Gradio component

HOST = "127.0.0.1"
MAX_UPLOAD_SIZE = "500mb"
EDIT_ACTION, COMPLETE_ACTION = "Edit", "Complete"
DOWNLOAD_SCRIPT = """file => {
    if (file) Object.assign(document.createElement("a"), {href: file.url, download: file.orig_name}).click();
}"""


def parse_optional_number(text: str | None, field_name: str) -> float | None:
    """Parse a non-negative decimal number. Return None for an empty field."""
    if not (text := (text or "").strip()):
        return None
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", text):
        raise ShapewrightError(f'{field_name} must be a number such as 2000 or 62.5, got "{text}".')
    return float(text)


def build_page(backend: StudioBackend) -> gr.Blocks:
    model, editing_settings = backend.model, backend.model.editing_settings
    if prompt_generator := model.prompt_generator:
        categories, default_guidance = list(prompt_generator.metadata.categories), prompt_generator.sampler.guidance
    else:
        categories = [name for generator in model.voxel_generators.values() for name in generator.categories]
        default_guidance = 1
    with gr.Blocks(title="Shapewright studio", analytics_enabled=False, delete_cache=(3600, 6 * 3600)) as page:
        current_result = gr.State()  # only a new result replaces it
        shown_request = gr.State()  # the `EditingRequest` whose preview or result is in the viewer, if any
        with gr.Row():
            with gr.Column(scale=2):
                with gr.Tab("Generate"):
                    placeholder = ", ".join(categories[:13])
                    prompt = gr.Textbox(label="Prompt", placeholder=placeholder, autofocus=True, max_lines=1)
                    guidance = gr.Slider(0, 10, value=default_guidance, step=0.25, label="Guidance")
                    with gr.Row():
                        generate_button = gr.Button("Generate", variant="primary")
                        next_seed_button = gr.Button("Another")
                with gr.Tab("Complete or edit", visible=model.placer is not None):
                    upload = gr.File(label="A mesh, or a scan as PLY, XYZ, PCD or NPY", height=130)
                    action = gr.Radio([EDIT_ACTION, COMPLETE_ACTION], value=EDIT_ACTION, show_label=False)
                    edit_prompt = gr.Textbox(
                        label="The shape as it should be", max_lines=1, info="Scans take no prompt."
                    )
                    keep = gr.CheckboxGroup(list(HALF_SPACE_NORMALS), label="Halves to keep, shown in blue")
                    with gr.Accordion("More", open=False):
                        up = gr.Radio(["auto", "x", "y", "z", "-x", "-y", "-z"], value="auto", label="Up axis")
                        strength = gr.Slider(0.05, 1, value=editing_settings.strength, step=0.05, label="Edit strength")
                        edit_guidance = gr.Slider(
                            0, 10, value=editing_settings.guidance, step=0.25, label="Edit guidance"
                        )
                    apply_button = gr.Button("Apply", variant="primary")
                with gr.Row():
                    seed = gr.Number(0, label="Seed", precision=0, min_width=80)
                    resolution = gr.Radio(backend.resolutions, value=backend.resolutions[0], label="Resolution")
            with gr.Column(scale=3):
                viewer = gr.Model3D(show_label=False, interactive=False, height=520, camera_position=(120, 68, 3.6))
                message = gr.Textbox(show_label=False, interactive=False, container=False, elem_id="message")
                with gr.Row():
                    file_format = gr.Dropdown([*map(str, Format)], value=Format.GLB.value, label="Format")
                    size_mm = gr.Textbox(label="Longest side, mm", placeholder="as it is", max_lines=1)
                    max_faces = gr.Textbox(label="Faces, at most", placeholder="all", max_lines=1)
                prepare = gr.Checkbox(True, label="Prepare STL and 3MF for printing")
                download_button, download_file = gr.Button("Download"), gr.File(visible="hidden", interactive=False)

        def register_handler(
            triggers: list[Any],
            inputs: set[Any],
            outputs: list[Any],
            handler: Callable[[Values], Values],
            trigger_mode: Literal["once", "multiple"] = "once",
        ) -> Any:
            """Run `handler` for one request at a time, and show a `ShapewrightError` as plain text in `message`."""

            def handle_request(values: Values) -> Values:
                try:
                    return handler(values)
                except ShapewrightError as error:
                    upload_directory = rf"{re.escape(str(backend.temporary_directory))}\W\w+\W"
                    text = re.sub(upload_directory, "", str(error))
                    return {message: text, download_file: None, shown_request: None}

            return gr.on(
                triggers,
                handle_request,
                inputs,
                [*outputs, message, download_file, shown_request],
                trigger_mode=trigger_mode,
                concurrency_id="model",
                api_visibility="private",
                show_progress="hidden",
            )

        def show_result(result: StudioResult, request: EditingRequest | None = None) -> Values:
            scene_path = str(result.scene_path)
            return {current_result: result, shown_request: request, viewer: scene_path, message: result.message}

        def create_request(values: Values) -> EditingRequest:
            is_edit = values[action] == EDIT_ACTION
            return backend.create_request(values[upload], values[edit_prompt], is_edit, values[keep], values[up])

        def handle_generate(values: Values) -> Values:
            return show_result(
                backend.generate_shape(values[prompt], values[seed] or 0, values[guidance], values[resolution])
            )

        def handle_next_seed(values: Values) -> Values:
            update = {seed: (values[seed] or 0) + 1}
            return handle_generate(values | update) | update

        def handle_preview(values: Values) -> Values:
            """Requests can arrive out of order, so a preview may follow the Apply that has the same settings."""
            if (request := create_request(values)) == values[shown_request]:
                return {shown_request: request}
            scene_path, warning = backend.write_preview(request)
            hint = "Your upload. If it is not upright, set its up axis under More."
            hint += "" if values[current_result] is None else " Download saves the last result."
            hint += f" Warning: {warning}" if warning else ""
            return {shown_request: request, viewer: str(scene_path), message: hint}

        def handle_apply(values: Values) -> Values:
            settings = values[strength], values[seed] or 0, values[edit_guidance], values[resolution]
            request = create_request(values)
            return show_result(backend.edit_shape(request, *settings), request)

        def handle_download(values: Values) -> Values:
            if (result := values[current_result]) is None:
                raise ShapewrightError("Generate, complete or edit a shape first.")
            face_count = parse_optional_number(values[max_faces], "The face count")
            size = parse_optional_number(values[size_mm], "The longest side")
            face_budget = None if face_count is None else int(face_count)
            path, text = backend.write_download(result, Format(values[file_format]), size, face_budget, values[prepare])
            return {download_file: str(path), message: text}

        generation_inputs = {prompt, seed, guidance, resolution}
        upload_inputs = {upload, edit_prompt, action, keep, up}
        preview_inputs = upload_inputs | {current_result, shown_request}
        preview_triggers = [upload.upload, action.input, keep.input, up.input]
        editing_inputs = upload_inputs | {strength, seed, edit_guidance, resolution}
        download_inputs = {current_result, file_format, size_mm, max_faces, prepare}
        outputs = [current_result, viewer]
        register_handler([generate_button.click, prompt.submit], generation_inputs, outputs, handle_generate)
        register_handler([next_seed_button.click], generation_inputs, [*outputs, seed], handle_next_seed)
        # With "once", Gradio would drop a change that is made while the previous preview is being computed.
        register_handler(preview_triggers, preview_inputs, [viewer], handle_preview, trigger_mode="multiple")
        register_handler([apply_button.click, edit_prompt.submit], editing_inputs, outputs, handle_apply)
        download_event = register_handler([download_button.click], download_inputs, [], handle_download)
        download_event.then(None, [download_file], js=DOWNLOAD_SCRIPT)
    return page


def serve_page(backend: StudioBackend, port: int | None, open_browser: bool) -> None:
    """Serve until interrupted. Requests for other host names are rejected, to prevent DNS rebinding."""
    page = build_page(backend)
    _, url, _ = page.launch(
        server_name=HOST,
        server_port=port,
        share=False,
        inbrowser=open_browser,
        quiet=True,
        prevent_thread_lock=True,
        max_file_size=MAX_UPLOAD_SIZE,
        enable_monitoring=False,
        ssr_mode=False,
        footer_links=[],
        run_history=False,
        theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        app_kwargs={"middleware": [Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])]},
    )
    print(f"The studio is at {url} until you press Ctrl-C.", flush=True)
    page.block_thread()
