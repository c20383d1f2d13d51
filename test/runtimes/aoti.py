"""Compiles AOTInductor packages, and saves the program that one was compiled from, in a folder."""

import sys

import torch


class Nested(torch.nn.Module):
    def forward(self, x, *, extra):
        return {"difference": x - extra["y"], "pair": (x + extra["y"], x * 2)}


class Branching(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cond((x == 1234).any(), lambda x: x * 0, lambda x: x * 2, (x,))


class Masked(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * 2 + x[x == 1234].sum()


rows = {0: torch.export.Dim("rows", max=16)}
example = (torch.ones(3, 2),), {"extra": {"y": torch.ones(3, 2)}}
program = torch.export.export(Nested(), *example, dynamic_shapes={"x": rows, "extra": {"y": rows}})
torch.export.save(program, f"{sys.argv[1]}/program.pt2")
torch._inductor.aoti_compile_and_package(program, package_path=f"{sys.argv[1]}/package.pt2")
for module in [Branching, Masked]:
    program = torch.export.export(module(), example[0], dynamic_shapes=(rows,))
    torch._inductor.aoti_compile_and_package(program, package_path=f"{sys.argv[1]}/{module.__name__}.pt2")
