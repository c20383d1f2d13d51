/** The image processors of transformers that the image step can follow: their defaults, and their own rules. */

import type { image } from '../../native/addon.js';

/** How images are resized, cropped and normalized. At most one of `size` and `shortestEdge` is set. */
export interface ImageTransform extends Pick<image.ImagePreprocessStep, 'scale' | 'mean' | 'deviation' | 'blueFirst'> {
  size?: image.Size;
  shortestEdge?: number;
  /** With `shortestEdge`, the most that the other edge may become. */
  longestEdge?: number;
  /** With `size`, keeps the image's proportions and fills the rest with grey. */
  letterbox?: boolean;
  crop?: image.Size;
  /** Set if the crop is placed as torchvision places it, which may be a pixel from where transformers does. */
  roundsCrop?: boolean;
  filter: image.Filter;
}

/** The keys of a preprocessor file, with its class's defaults filled in. */
export interface PreprocessorConfig {
  keys: Record<string, unknown>;
  /** The value of a key that must be above 0 and up to 1. */
  fraction(key: string): number;
}

export interface ImageProcessorPreset {
  /** The values of `model_type` that use it, for a file that names no processor. */
  models: string[];
  /** The class's defaults for the keys that a file leaves out, where they differ from `COMMON`. */
  defaults?: object;
  /** Set if the class follows a `longest_edge`, and pads only to the largest image of a batch. */
  boundsEdges?: boolean;
  /** Applies the ways in which the class departs from the usual meaning of the keys. */
  adjust?(transform: ImageTransform, settings: PreprocessorConfig): Partial<ImageTransform>;
}

export const COMMON = {
  resample: 3,
  image_mean: 0.5,
  image_std: 0.5,
  default_to_square: true,
  crop_size: 224,
  size: 224,
};

const CROPPED = { default_to_square: false, do_center_crop: true };
const IMAGENET = { image_mean: [0.485, 0.456, 0.406], image_std: [0.229, 0.224, 0.225] };
const OPENAI = { image_mean: [0.48145466, 0.4578275, 0.40821073], image_std: [0.26862954, 0.26130258, 0.27577711] };
const MOBILENET = { ...CROPPED, resample: 2, size: 256 };
const DETR = {
  defaults: { ...IMAGENET, resample: 2, default_to_square: false, size: 800, max_size: 1333 },
  boundsEdges: true,
};

/** From this size on, ConvNeXt's processor stretches the image and does not crop it. */
const CONVNEXT_STRETCHES_FROM = 384;

/** The known processors, by class name without `ImageProcessor`. */
export const PROCESSORS = new Map<string, ImageProcessorPreset>(
  Object.entries<ImageProcessorPreset>({
    Beit: { models: ['beit', 'data2vec-vision'] },
    Bit: { models: ['bit', 'dinov2', 'focalnet', 'hiera'], defaults: { ...CROPPED, ...OPENAI } },
    Blip: { models: ['blip'], defaults: { ...OPENAI, size: 384 } },
    ChineseCLIP: { models: ['chinese_clip'], defaults: { ...CROPPED, ...OPENAI } },
    CLIP: { models: ['clip'], defaults: { ...CROPPED, ...OPENAI } },
    ConditionalDetr: { models: ['conditional_detr'], ...DETR },
    ConvNext: {
      models: ['convnext', 'convnextv2', 'cvt', 'regnet', 'resnet'],
      defaults: { default_to_square: false, size: 384, crop_pct: 224 / 256 },
      adjust({ shortestEdge: edge }, { fraction }) {
        if (!edge) return {};
        const square = { width: edge, height: edge };
        if (edge >= CONVNEXT_STRETCHES_FROM) return { shortestEdge: undefined, size: square };
        return { shortestEdge: Math.trunc(edge / fraction('crop_pct')), crop: square };
      },
    },
    DeformableDetr: { models: ['deformable_detr'], ...DETR },
    DeiT: { models: ['deit'], defaults: { size: 256, do_center_crop: true } },
    Detr: { models: ['detr', 'table-transformer'], ...DETR },
    EfficientNet: {
      models: ['efficientnet'],
      defaults: { size: 346, crop_size: 289, include_top: true },
      adjust: ({ mean, deviation }, { keys }) => ({
        mean: keys.rescale_offset && keys.do_rescale !== false ? mean.map((value) => value + 1) : mean,
        // With `include_top` it divides by the deviation once more, whether it has normalized or not.
        deviation: deviation.map((value, channel) => {
          const again = [keys.image_std].flat();
          return keys.include_top ? value * Number(again[channel] ?? again[0]) : value;
        }),
      }),
    },
    Levit: {
      models: ['levit'],
      defaults: { ...CROPPED, ...IMAGENET },
      adjust: ({ shortestEdge }) => ({ shortestEdge: shortestEdge && Math.trunc((256 / 224) * shortestEdge) }),
    },
    MobileNetV1: { models: ['mobilenet_v1'], defaults: MOBILENET },
    MobileNetV2: { models: ['mobilenet_v2'], defaults: MOBILENET },
    MobileViT: {
      models: ['mobilevit', 'mobilevitv2'],
      defaults: { ...CROPPED, crop_size: 256, do_flip_channel_order: true },
      // It never normalizes, whatever the file says.
      adjust: (_, { keys }) => ({
        mean: [0, 0, 0],
        deviation: [1, 1, 1],
        blueFirst: Boolean(keys.do_flip_channel_order),
      }),
    },
    PoolFormer: {
      models: ['poolformer'],
      defaults: { ...CROPPED, ...IMAGENET, crop_pct: 0.9 },
      adjust({ size, shortestEdge }, { fraction }) {
        const enlarge = (edge: number) => Math.trunc(edge / fraction('crop_pct'));
        if (size && size.width !== size.height)
          return { size: { width: enlarge(size.width), height: enlarge(size.height) } };
        const edge = size?.width ?? shortestEdge;
        return { size: undefined, shortestEdge: edge && enlarge(edge) };
      },
    },
    Pvt: { models: ['pvt', 'pvt_v2'], defaults: IMAGENET },
    RTDetr: {
      models: ['rt_detr', 'rt_detr_v2', 'd_fine'],
      defaults: { ...IMAGENET, resample: 2, size: { height: 640, width: 640 }, do_normalize: false },
    },
    Segformer: { models: ['segformer', 'upernet'], defaults: { ...IMAGENET, resample: 2, size: 512 } },
    Siglip: { models: ['siglip'], defaults: { default_to_square: false, size: { height: 224, width: 224 } } },
    // The usual keys, which `pull` takes from timm's transform.
    TimmWrapper: { models: [], defaults: CROPPED, adjust: () => ({ roundsCrop: true }) },
    ViT: {
      models: ['dinat', 'ijepa', 'swiftformer', 'swin', 'swinv2', 'vit', 'vit_mae', 'vit_msn'],
      defaults: { resample: 2 },
    },
  }),
);
