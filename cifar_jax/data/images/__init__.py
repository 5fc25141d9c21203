"""From picture files to arrays of pixels: decoding, sizing and the cache of decoded images."""
