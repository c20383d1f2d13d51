"""Networks in plain torch. Their weights are seeded, so a host with no network can make them."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    # With no momentum, one pass in training mode sets the statistics, which keeps random weights in FP16's range.
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False),
        nn.BatchNorm2d(outputs, momentum=None),
    )


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        widen = convolution(width, 4 * width, 1)
        # A small branch, as in a trained network. At full scale, random blocks blow rounding errors up.
        nn.init.constant_(widen.get_parameter("1.weight"), 0.2)
        self.branch = nn.Sequential(
            convolution(inputs, width, 1), nn.ReLU(), convolution(width, width, 3, stride), nn.ReLU(), widen
        )
        self.shortcut = nn.Identity() if inputs == 4 * width else convolution(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.branch(x) + self.shortcut(x))


class ResNet50(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = [convolution(3, 64, 7, stride=2), nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1)]
        channels = 64
        for width, blocks, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
            for block in range(blocks):
                layers.append(Bottleneck(channels, width, stride if block == 0 else 1))
                channels = 4 * width
        self.layers = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.layers(image)
        return logits

    @staticmethod
    def sample(rows: int) -> dict[str, Tensor]:
        # Smooth, since pooling averages pure noise out and every row would get nearly the same answer.
        return {"image": functional.interpolate(torch.randn(rows, 3, 3, 3), size=224, mode="bilinear")}


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project, self.merge = nn.Linear(768, 3 * 768), nn.Linear(768, 768)
        self.feed_forward = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
        self.after_attention, self.after_feed_forward = nn.LayerNorm(768), nn.LayerNorm(768)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, 12, 64)).permute(2, 0, 3, 1, 4).unbind()
        attended = functional.scaled_dot_product_attention(query, key, value, mask)
        x = self.after_attention(x + self.merge(attended.transpose(1, 2).flatten(2)))
        encoded: Tensor = self.after_feed_forward(x + self.feed_forward(x))
        return encoded


class BertBase(nn.Module):
    VOCABULARY, TOKENS = 30522, 256

    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(self.VOCABULARY, 768), nn.Embedding(512, 768)
        self.norm = nn.LayerNorm(768)
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(12))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        x: Tensor = self.norm(self.words(input_ids) + self.positions.weight[: input_ids.size(1)])
        mask = attention_mask[:, None, None, :] != 0
        for layer in self.layers:
            x = layer(x, mask)
        return x

    @classmethod
    def sample(cls, rows: int) -> dict[str, Tensor]:
        lengths = torch.randint(8, cls.TOKENS + 1, (rows, 1))
        return {
            "input_ids": torch.randint(cls.VOCABULARY, (rows, cls.TOKENS)),
            "attention_mask": (torch.arange(cls.TOKENS) < lengths).long(),
        }


class MnistCnn(nn.Module):
    """The usual small classifier of digits, with the input name that Triton's PyTorch backend expects."""

    def __init__(self) -> None:
        super().__init__()
        convolutions = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
        self.layers = nn.Sequential(
            *convolutions, nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10), nn.LogSoftmax(1)
        )

    def forward(self, input__0: Tensor) -> Tensor:
        scores: Tensor = self.layers(input__0)
        return scores

    @staticmethod
    def sample(rows: int) -> dict[str, Tensor]:
        # Large values, so that each row gets an answer that is clearly its own.
        return {"input__0": 10 * torch.randn(rows, 1, 28, 28)}


class Upscaler(nn.Module):
    """A small super-resolution network, for its large tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 12, 1), nn.PixelShuffle(2))

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = self.layers(input)
        return output

    @staticmethod
    def sample(rows: int) -> dict[str, Tensor]:
        return {"input": torch.randn(rows, 3, 540, 960)}


NETWORKS: dict[str, type[ResNet50 | BertBase | MnistCnn | Upscaler]] = {
    "resnet50": ResNet50,
    "bert_base": BertBase,
    "mnist_cnn": MnistCnn,
    "upscaler": Upscaler,
}
