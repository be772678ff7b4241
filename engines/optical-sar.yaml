sources:
  optical: {model: ship-optical}
  sar: {model: ship-sar}
