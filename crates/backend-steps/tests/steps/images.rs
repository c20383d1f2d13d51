//! The image step's resizing, cropping and channel order.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::metadata::Orientation;
use image::{ImageEncoder, ImageFormat, RgbImage};
use nereid_backend::TaskResponse;
use nereid_backend_steps::{Filter, ImagePreprocessStep, ResizeAndCrop, ResizeMode, Size};
use nereid_status::Result;

use crate::harness::{assert_floats, assert_invalid, output, run, strings};

/// A step whose output values are the resized image's bytes.
fn step(resize: ResizeMode, filter: Filter, crop: Option<Size>) -> ImagePreprocessStep {
    ImagePreprocessStep {
        geometry: ResizeAndCrop { resize, filter, crop, rounds_crop: false },
        scale: 1.0,
        mean: [0.0; 3],
        deviation: [1.0; 3],
        channels_last: false,
        blue_first: false,
        max_pixels: 1000,
        max_request_pixels: 1000,
    }
}

fn size(width: u32, height: u32) -> Size {
    Size { width, height }
}

fn png(width: u32, rgb: Vec<u8>) -> Vec<u8> {
    let image = RgbImage::from_raw(width, rgb.len() as u32 / 3 / width, rgb).expect("the bytes fill whole rows");
    let mut file = Cursor::new(Vec::new());
    image.write_to(&mut file, ImageFormat::Png).expect("writing to memory succeeds");
    file.into_inner()
}

fn grey_png(width: u32, levels: &[u8]) -> Vec<u8> {
    png(width, levels.iter().flat_map(|&level| [level; 3]).collect())
}

fn preprocess(step: ImagePreprocessStep, files: &[Vec<u8>]) -> Result<TaskResponse> {
    run(step, [("image", strings(files))])
}

#[test]
fn each_filter_halves_a_row_with_its_own_weights() {
    // The bilinear weights of the three nearest pixels are 3/7, 3/7 and 1/7.
    for (filter, expected) in
        [(Filter::Nearest, [70.0, 210.0]), (Filter::Box, [35.0, 175.0]), (Filter::Bilinear, [50.0, 160.0])]
    {
        let answer = preprocess(step(ResizeMode::Exact(size(2, 1)), filter, None), &[grey_png(4, &[0, 70, 140, 210])]);
        assert_floats(&answer.unwrap(), "pixel_values", &[1, 3, 1, 2], &expected.repeat(3));
    }
}

#[test]
fn resizing_the_shortest_edge_keeps_the_aspect_ratio_and_rounds_down() {
    // The long side becomes 7 × 2 ÷ 3 = 4.67.
    for (width, shape) in [(7, [1, 3, 2, 4]), (3, [1, 3, 4, 2])] {
        let answer =
            preprocess(step(ResizeMode::ShortestEdge(2), Filter::Bilinear, None), &[grey_png(width, &[9; 21])]);
        assert_eq!(output(&answer.unwrap(), "pixel_values").shape(), shape);
    }
}

#[test]
fn a_crop_is_centred_and_an_odd_margin_is_larger_on_the_right() {
    let levels: Vec<u8> = (0..15).collect();
    for filter in [Filter::Nearest, Filter::Bilinear] {
        let answer = preprocess(step(ResizeMode::None, filter, Some(size(2, 1))), &[grey_png(5, &levels)]);
        assert_floats(&answer.unwrap(), "pixel_values", &[1, 3, 1, 2], &[6.0, 7.0].repeat(3));
    }
}

#[test]
fn torchvision_rounds_half_of_the_margin_to_even() {
    for (width, first) in [(3, 0.0), (5, 2.0), (7, 2.0)] {
        let mut cropping = step(ResizeMode::None, Filter::Bilinear, Some(size(2, 1)));
        cropping.geometry.rounds_crop = true;
        let answer = preprocess(cropping, &[grey_png(width, &(0..width as u8).collect::<Vec<_>>())]);
        assert_floats(&answer.unwrap(), "pixel_values", &[1, 3, 1, 2], &[first, first + 1.0].repeat(3));
    }
}

#[test]
fn the_crop_is_taken_from_the_resized_image() {
    // Halving gives one row of 10, 50 and 90.
    let file = grey_png(6, &[0, 20, 40, 60, 80, 100].repeat(2));
    let answer = preprocess(step(ResizeMode::ShortestEdge(1), Filter::Box, Some(size(1, 1))), &[file]);
    assert_floats(&answer.unwrap(), "pixel_values", &[1, 3, 1, 1], &[50.0; 3]);
}

#[test]
fn each_channel_is_normalized_by_its_own_settings_in_every_layout() {
    // Red becomes 4 and 19, green 4 and 11.5, and blue 3 and 6.75.
    for (channels_last, blue_first, shape, expected) in [
        (false, false, [1, 3, 1, 2], [4.0, 19.0, 4.0, 11.5, 3.0, 6.75]),
        (false, true, [1, 3, 1, 2], [3.0, 6.75, 4.0, 11.5, 4.0, 19.0]),
        (true, false, [1, 1, 2, 3], [4.0, 4.0, 3.0, 19.0, 11.5, 6.75]),
    ] {
        let unchanged = step(ResizeMode::None, Filter::Nearest, None);
        let step = ImagePreprocessStep {
            scale: 0.5,
            mean: [1.0, 2.0, 3.0],
            deviation: [1.0, 2.0, 4.0],
            channels_last,
            blue_first,
            ..unchanged
        };
        let answer = preprocess(step, &[png(2, vec![10, 20, 30, 40, 50, 60])]);
        assert_floats(&answer.unwrap(), "pixel_values", &shape, &expected);
    }
}

#[test]
fn an_image_that_is_too_small_to_crop_or_unlike_the_others_is_refused() {
    let files = [grey_png(2, &[0; 4]), grey_png(4, &[0; 4])];
    let cropping = step(ResizeMode::None, Filter::Nearest, Some(size(2, 2)));
    assert_invalid(preprocess(cropping, &files), "the image is 4x1, which is too small to crop to 2x2");
    let unchanged = step(ResizeMode::None, Filter::Nearest, None);
    assert_invalid(preprocess(unchanged, &files), "the image becomes 4x1, and those before it 2x2");
}

/// An image in which no two neighbouring rows or columns are alike.
fn pattern(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| [x * 37 + y * 101, x * y, x * 5 + y * y].map(|level| level as u8).into())
}

fn jpeg(image: &RgbImage, orientation: Orientation) -> Vec<u8> {
    // A little-endian TIFF header, and a directory whose one entry is the orientation.
    let exif = [&b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"[..], &[orientation.to_exif()], &[0; 7]].concat();
    let mut file = Vec::new();
    let mut encoder = JpegEncoder::new(&mut file);
    encoder.set_exif_metadata(exif).expect("JPEG can hold EXIF");
    image.write_with_encoder(encoder).expect("writing to memory succeeds");
    file
}

/// Checks that a JPEG gives the same values as a PNG of the upright pixels that the `image` crate finds in it.
fn assert_same_as_upright_png(image: &RgbImage, orientation: Orientation, filter: Filter) {
    let file = jpeg(image, orientation);
    let mut upright = image::load_from_memory(&file).expect("the file is whole");
    upright.apply_orientation(orientation);
    let [actual, expected] = [file, png(upright.width(), upright.into_bytes())].map(|file| {
        let step = step(ResizeMode::ShortestEdge(9), filter, Some(size(6, 8)));
        let step = ImagePreprocessStep { max_pixels: u64::MAX, max_request_pixels: u64::MAX, ..step };
        output(&preprocess(step, &[file]).expect("the file is whole"), "pixel_values").clone()
    });
    assert_eq!(actual, expected, "{orientation:?}, {filter:?}");
}

#[test]
fn every_exif_orientation_is_applied_before_the_resize() {
    for orientation in (1..=8).filter_map(Orientation::from_exif) {
        for filter in [Filter::Nearest, Filter::Lanczos] {
            assert_same_as_upright_png(&pattern(31, 20), orientation, filter);
        }
    }
}

#[test]
fn a_jpeg_of_more_than_one_strip_gives_what_its_pixels_do() {
    assert_same_as_upright_png(&pattern(700, 541), Orientation::NoTransforms, Filter::Bilinear);
}

#[test]
fn the_rows_outside_a_crop_still_count_as_far_as_the_filter_reaches() {
    let levels: Vec<u8> = (0..200u32).map(|row| (row * row) as u8).collect();
    let column = |crop| {
        let step = step(ResizeMode::Exact(size(1, 20)), Filter::Lanczos, crop);
        output(&preprocess(step, &[grey_png(1, &levels)]).unwrap(), "pixel_values").data().clone()
    };
    let value_bytes = size_of::<f32>();
    assert_eq!(column(Some(size(1, 2)))[..2 * value_bytes], column(None)[9 * value_bytes..11 * value_bytes]);
}

#[test]
fn a_letterbox_centres_the_image_on_grey() {
    // OpenCV's filter takes the mean of the two pixels at each centre. The odd row of grey goes below.
    let step = step(ResizeMode::Letterbox(size(2, 4)), Filter::Linear, None);
    let answer = preprocess(step, &[grey_png(8, &[9, 10, 20, 9, 9, 30, 50, 9].repeat(4))]).unwrap();
    let expected = [114.0, 114.0, 15.0, 40.0, 114.0, 114.0, 114.0, 114.0];
    assert_floats(&answer, "pixel_values", &[1, 3, 4, 2], &expected.repeat(3));
}

#[test]
fn a_longest_edge_bounds_a_wide_image_and_leaves_a_strip_one_pixel() {
    for (width, height, expected) in [(3, 2, [4, 6]), (4, 1, [2, 8]), (100, 1, [1, 8])] {
        let step = step(ResizeMode::BoundedEdges { shortest: 4, longest: 8 }, Filter::Bilinear, None);
        let answer = preprocess(step, &[grey_png(width, &vec![0; width as usize * height])]).unwrap();
        assert_eq!(output(&answer, "pixel_values").shape()[2..], expected);
    }
}
