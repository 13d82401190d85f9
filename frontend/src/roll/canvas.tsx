import { effect, useSignal } from "@preact/signals";
import { useEffect, useRef } from "preact/hooks";
import { viewport } from "../state/view.ts";
import type { Surface } from "./draw_notes.ts";

const MAX_CANVAS_SIZE = 16384;

interface Props {
  label: string;
  /** Runs again whenever a signal that it reads changes. */
  draw: (surface: Surface) => void;
  /** Returns the first beat and the count of beats across the width. The default is the viewport. */
  getWindow?: () => { start: number; beatCount: number };
  onPointerDown?: (event: PointerEvent, canvas: HTMLCanvasElement) => void;
  onDblClick?: () => void;
}

/** A canvas that fills its parent, at the screen's resolution. */
export function Canvas({ label, draw, getWindow, onPointerDown, onDblClick }: Props) {
  const canvasRef = useRef<HTMLCanvasElement>(null);
  const size = useSignal({ width: 0, height: 0 });
  useEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) => {
      size.value = { width: contentRect.width, height: contentRect.height };
    });
    if (canvasRef.current) observer.observe(canvasRef.current);
    return () => observer.disconnect();
  }, [size]);
  useEffect(
    () =>
      effect(() => {
        const { width, height } = size.value;
        const context = canvasRef.current?.getContext("2d");
        if (!context || width < 1 || height < 1) return;
        const { canvas } = context;
        const scale = Math.min(devicePixelRatio, MAX_CANVAS_SIZE / Math.max(width, height));
        const [columnCount, rowCount] = [Math.ceil(width * scale), Math.ceil(height * scale)];
        if (canvas.width === columnCount && canvas.height === rowCount) context.reset();
        else Object.assign(canvas, { width: columnCount, height: rowCount });
        context.scale(columnCount / width, rowCount / height);
        const { start, beatCount } = getWindow?.() ?? viewport.value;
        draw({ context, width, height, start, pixelsPerBeat: width / beatCount });
      }),
    [draw, getWindow, size],
  );
  return (
    <canvas
      ref={canvasRef}
      role="img"
      aria-label={label}
      onPointerDown={(event) => event.button === 0 && onPointerDown?.(event, event.currentTarget)}
      onDblClick={onDblClick}
    />
  );
}
