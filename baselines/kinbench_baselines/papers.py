"""Where each baseline comes from, as fields of `kinbench.About`."""

from typing import Any

type Paper = dict[str, Any]

VUVKO: Paper = {
    "paper": "Shadrikov, Achieving Better Kinship Recognition Through Better Baseline, "
    "arXiv:2006.11739",
    "url": "https://arxiv.org/abs/2006.11739",
    "source": "https://github.com/vuvko/fitw2020",
    "bibtex": """@misc{shadrikov2020achieving,
  author = {Shadrikov, Andrei},
  title = {Achieving Better Kinship Recognition Through Better Baseline},
  howpublished = {arXiv:2006.11739},
  year = {2020}
}""",
}
USTC_NELSLIP: Paper = {
    "paper": "Yu et al., Deep Fusion Siamese Network for Automatic Kinship Verification, "
    "arXiv:2006.00143",
    "url": "https://arxiv.org/abs/2006.00143",
    "source": "https://github.com/gniknoil/FG2020-kinship",
    "bibtex": """@inproceedings{yu2020deep,
  author = {Yu, Jun and Li, Mengyan and Hao, Xinlong and Xie, Guochen},
  title = {Deep Fusion Siamese Network for Automatic Kinship Verification},
  booktitle = {IEEE International Conference on Automatic Face and Gesture Recognition (FG)},
  year = {2020}
}""",
}
TEAMCNU: Paper = {
    "paper": "Zhang et al., Supervised Contrastive Learning for Facial Kinship Recognition, "
    "FG 2021",
    "source": "https://github.com/Zhangxm520/RFIW2021",
    "bibtex": """@inproceedings{zhang2021supervised,
  author = {Zhang, Ximiao and Xu, Min and Zhou, Xiuzhuang and Guo, Guodong},
  title = {Supervised Contrastive Learning for Facial Kinship Recognition},
  booktitle = {IEEE International Conference on Automatic Face and Gesture Recognition (FG)},
  year = {2021}
}""",
}
SUPCON_FUSION: Paper = {
    "paper": "Bendib, Supervised Contrastive Learning and Feature Fusion for Improved Kinship "
    "Verification, arXiv:2302.09556",
    "url": "https://arxiv.org/abs/2302.09556",
    "bibtex": """@misc{bendib2023supervised,
  author = {Bendib, Nazim},
  title = {Supervised Contrastive Learning and Feature Fusion for Improved Kinship Verification},
  howpublished = {arXiv:2302.09556},
  year = {2023}
}""",
}
KFC: Paper = {
    "paper": "Peng, Chang and Lai, KFC: Kinship Verification with Fair Contrastive Loss and "
    "Multi-Task Learning, BMVC 2023, arXiv:2309.10641",
    "url": "https://arxiv.org/abs/2309.10641",
    "source": "https://github.com/garynlfd/KFC",
    "bibtex": """@inproceedings{peng2023kfc,
  author = {Peng, Jia Luo and Chang, Keng Wei and Lai, Shang-Hong},
  title = {{KFC}: Kinship Verification with Fair Contrastive Loss and Multi-Task Learning},
  booktitle = {British Machine Vision Conference (BMVC)},
  year = {2023}
}""",
}
FACORNET: Paper = {
    "paper": "Su et al., Kinship Representation Learning with Face Componential Relation, "
    "arXiv:2304.04546",
    "url": "https://arxiv.org/abs/2304.04546",
    "source": "https://github.com/wtnthu/FaCoR",
    "bibtex": """@misc{su2023kinship,
  author = {Su, W.-T. and Chen, M.-H. and Wang, C.-Y. and Lai, S.-H. and Chen, T.},
  title = {Kinship Representation Learning with Face Componential Relation},
  howpublished = {arXiv:2304.04546},
  year = {2023}
}""",
}
FAIRCAL: Paper = {
    "paper": "Salvador et al., FairCal: Fairness Calibration for Face Verification, ICLR 2022",
    "url": "https://arxiv.org/abs/2106.03761",
    "source": "https://github.com/tiagosalvador/faircal",
    "bibtex": """@inproceedings{salvador2022faircal,
  author = {Salvador, Tiago and Cairns, Stephanie and Voleti, Vikram and Marshall, Noah and
    Oberman, Adam M.},
  title = {{FairCal}: Fairness Calibration for Face Verification},
  booktitle = {International Conference on Learning Representations (ICLR)},
  year = {2022}
}""",
}
FAIR_SCORE_NORMALISATION: Paper = {
    "paper": "Terhörst et al., Post-Comparison Mitigation of Demographic Bias in Face "
    "Recognition Using Fair Score Normalization, 2020",
    "url": "https://arxiv.org/abs/2002.03592",
    "source": "https://github.com/pterhoer/FairScoreNormalization",
    "bibtex": r"""@article{terhorst2020post,
  author = {Terh{\"o}rst, P. and Kolf, J. N. and Damer, N. and Kirchbuchner, F. and Kuijper, A.},
  title = {Post-Comparison Mitigation of Demographic Bias in Face Recognition Using Fair Score
    Normalization},
  journal = {Pattern Recognition Letters},
  volume = {140},
  pages = {332--338},
  year = {2020}
}""",
}
