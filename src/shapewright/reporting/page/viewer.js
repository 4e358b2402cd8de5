// Shows one of the embedded meshes, and rotates it on pointer and arrow key input.
(() => {
  const shapes = JSON.parse(document.getElementById("shapes").textContent);
  const canvas = document.querySelector("#viewer canvas");
  const shapeSelect = document.querySelector("#viewer select");
  const gl = canvas.getContext("webgl2", { preserveDrawingBuffer: true });
  if (!gl || !shapes.length) {
    document.getElementById("viewer").textContent = gl ? "Every sample is empty." : "This browser has no WebGL 2.";
    return;
  }

  const program = gl.createProgram();
  const sources = [
    [gl.VERTEX_SHADER, `#version 300 es
      layout(location = 0) in vec3 position;
      uniform vec2 angles;
      out vec3 viewPosition;
      void main() {
        vec2 c = cos(angles), s = sin(angles);
        vec3 p = vec3(c.x * position.x - s.x * position.z, position.y, s.x * position.x + c.x * position.z);
        viewPosition = vec3(p.x, c.y * p.y - s.y * p.z, s.y * p.y + c.y * p.z);
        gl_Position = vec4(viewPosition.xy, -0.5 * viewPosition.z, 1.04 - 0.2 * viewPosition.z);
      }`],
    [gl.FRAGMENT_SHADER, `#version 300 es
      precision highp float;
      in vec3 viewPosition;
      out vec4 color;
      void main() {
        vec3 normal = normalize(cross(dFdx(viewPosition), dFdy(viewPosition)));
        float light = 0.42 + 0.58 * max(dot(normal, normalize(vec3(-0.4, 0.7, 0.6))), 0.0);
        color = vec4(vec3(0.93, 0.82, 0.71) * light, 1.0);
      }`],
  ];
  for (const [shaderType, source] of sources) {
    const shader = gl.createShader(shaderType);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.enable(gl.DEPTH_TEST);
  gl.clearColor(1, 1, 1, 1);
  gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
  gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
  gl.enableVertexAttribArray(0);
  gl.vertexAttribPointer(0, 3, gl.SHORT, true, 0, 0);

  let azimuth = 0.6, elevation = 0.4, indexCount = 0;

  function rotateView(deltaX, deltaY) {
    azimuth -= deltaX;
    elevation = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, elevation + deltaY));
    gl.uniform2f(gl.getUniformLocation(program, "angles"), azimuth, elevation);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    gl.drawElements(gl.TRIANGLES, indexCount, gl.UNSIGNED_INT, 0);
  }

  function showSelectedShape() {
    const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
    const shape = shapes[shapeSelect.selectedIndex], faces = decodeBase64(shape.faces);
    gl.bufferData(gl.ARRAY_BUFFER, decodeBase64(shape.vertices), gl.STATIC_DRAW);
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, faces, gl.STATIC_DRAW);
    indexCount = faces.length / 4;
    rotateView(0, 0);
  }

  const arrowKeyDeltas = { ArrowLeft: [-0.15, 0], ArrowRight: [0.15, 0], ArrowUp: [0, -0.15], ArrowDown: [0, 0.15] };
  canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
  canvas.onpointermove = (event) => event.buttons && rotateView(event.movementX / 120, event.movementY / 120);
  canvas.onkeydown = (event) => {
    if (!(event.key in arrowKeyDeltas)) return;
    event.preventDefault();
    rotateView(...arrowKeyDeltas[event.key]);
  };
  shapeSelect.append(...shapes.map((shape) => new Option(shape.label || "(no prompt)")));
  shapeSelect.selectedIndex = 0;
  shapeSelect.onchange = showSelectedShape;
  showSelectedShape();
})();
