"""Compiles an AOTInductor package, and saves the program that it was compiled from, in a folder."""

import sys

import torch


class Nested(torch.nn.Module):
    def forward(self, x, *, extra):
        return {"difference": x - extra["y"], "pair": (x + extra["y"], x * 2)}


rows = {0: torch.export.Dim("rows", max=16)}
example = (torch.ones(3, 2),), {"extra": {"y": torch.ones(3, 2)}}
program = torch.export.export(Nested(), *example, dynamic_shapes={"x": rows, "extra": {"y": rows}})
torch.export.save(program, f"{sys.argv[1]}/program.pt2")
torch._inductor.aoti_compile_and_package(program, package_path=f"{sys.argv[1]}/package.pt2")
